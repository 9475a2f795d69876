import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.windowing.ProcessWindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.producer.ProducerRecord;

/** The benchmark's main job on Flink, in one process. The argument is the state backend: hashmap or rocksdb. */
public class Peer {
    public static class Click {
        public long id;
        public String user;
        public String product;
        public String page;
        public int cents;
        public long at;
    }

    public static class Result {
        public String product;
        public long start;
        public long end;
        public long value;
    }

    static final ObjectMapper MAPPER = new ObjectMapper();
    static final ObjectReader CLICKS = MAPPER.readerFor(Click.class);

    public static void main(String[] arguments) throws Exception {
        KafkaSource<Click> source = KafkaSource.<Click>builder()
                .setBootstrapServers(Setup.setting("BROKERS"))
                .setTopics(Setup.setting("INPUT"))
                .setGroupId(Setup.setting("APP"))
                .setStartingOffsets(OffsetsInitializer.earliest())
                .setValueOnlyDeserializer(new Decode())
                .setProperties(Setup.properties(Setup.CONSUMER))
                .build();
        KafkaSink<Result> sink = KafkaSink.<Result>builder()
                .setBootstrapServers(Setup.setting("BROKERS"))
                .setRecordSerializer(new Encode())
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(Setup.setting("APP"))
                .setKafkaProducerConfig(Setup.properties(Setup.PRODUCER))
                .build();
        WatermarkStrategy<Click> watermarks = WatermarkStrategy.<Click>forBoundedOutOfOrderness(Duration.ofSeconds(10))
                .withTimestampAssigner((click, previous) -> click.at);

        StreamExecutionEnvironment flink =
                StreamExecutionEnvironment.createLocalEnvironment(1, Setup.configuration(arguments[0]));
        flink.fromSource(source, watermarks, "clicks")
                .map(click -> click.product) // Only the new key is shuffled, since a count needs no more.
                .keyBy(product -> product)
                .window(TumblingEventTimeWindows.of(Duration.ofMinutes(1)))
                .aggregate(new Count(), new WithBounds())
                .sinkTo(sink);
        flink.execute();
    }

    static class Decode extends AbstractDeserializationSchema<Click> {
        @Override
        public Click deserialize(byte[] data) throws IOException {
            return CLICKS.readValue(data);
        }
    }

    static class Count implements AggregateFunction<String, Long, Long> {
        @Override public Long createAccumulator() { return 0L; }
        @Override public Long add(String product, Long count) { return count + 1; }
        @Override public Long getResult(Long count) { return count; }
        @Override public Long merge(Long one, Long other) { return one + other; }
    }

    static class WithBounds extends ProcessWindowFunction<Long, Result, String, TimeWindow> {
        @Override
        public void process(String product, Context context, Iterable<Long> counts, Collector<Result> results) {
            Result result = new Result();
            result.product = product;
            result.start = context.window().getStart();
            result.end = context.window().getEnd();
            result.value = counts.iterator().next();
            results.collect(result);
        }
    }

    static class Encode implements KafkaRecordSerializationSchema<Result> {
        final String topic = Setup.setting("OUTPUT");

        @Override
        public ProducerRecord<byte[], byte[]> serialize(Result result, KafkaSinkContext context, Long timestamp) {
            String json = "{\"start\":" + result.start + ",\"end\":" + result.end + ",\"value\":" + result.value + "}";
            return new ProducerRecord<>(
                    topic, result.product.getBytes(StandardCharsets.UTF_8), json.getBytes(StandardCharsets.UTF_8));
        }
    }
}

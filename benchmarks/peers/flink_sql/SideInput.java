import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.flink.table.functions.FunctionContext;
import org.apache.flink.table.functions.TableFunction;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** q13's side input, read once into the heap. Flink's Kafka and file connectors cannot serve a lookup join. */
public class SideInput extends TableFunction<String> {
    private final Map<Long, String> values = new HashMap<>();

    @Override
    public void open(FunctionContext context) throws IOException {
        String topic = Setup.setting("SECOND_INPUT");
        Properties options = Setup.properties(Setup.CONSUMER);
        options.put("bootstrap.servers", Setup.setting("BROKERS"));
        ObjectMapper json = new ObjectMapper();
        try (Consumer<String, String> consumer =
                new KafkaConsumer<>(options, new StringDeserializer(), new StringDeserializer())) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(partition -> new TopicPartition(topic, partition.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofSeconds(1))) {
                    JsonNode row = json.readTree(record.value());
                    values.put(row.get("key").asLong(), row.get("value").asText());
                }
            }
        }
    }

    public void eval(Long key) {
        String value = values.get(key);
        if (value != null) {
            collect(value);
        }
    }
}

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.LagInfo;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.TaskMetadata;
import org.apache.kafka.streams.ThreadMetadata;
import org.apache.kafka.streams.kstream.*;

/** The benchmark's jobs on Kafka Streams. The BENCH_* variables say which job, and where. */
public class Peer {
    public static class Click {
        public long id;
        public String user;
        public String product;
        public String page;
        public int cents;
        public long at;
    }

    public record Priced(long id, String product, int cents) {}

    public record Pair(long click, long order) {}

    /** A null value withdraws a session that has merged into another. */
    public record Result(long start, long end, Long value) {}

    static final ObjectMapper MAPPER = new ObjectMapper();
    static final Serde<String> TEXT = Serdes.String();
    static final Serde<Click> CLICK = json(Click.class);
    static final boolean IN_GROUP = setting("SESSION_MS") != null;
    /** The default of acceptable.recovery.lag. */
    static final long CAUGHT_UP = 10_000;
    static final Duration GRACE = Duration.ofSeconds(10);
    static final TimeWindows MINUTE = TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE);

    public static void main(String[] arguments) throws IOException {
        StreamsBuilder builder = new StreamsBuilder();
        define(setting("JOB"), builder);
        KafkaStreams streams = new KafkaStreams(builder.build(), properties());
        streams.start();
        if (IN_GROUP) {
            // By default a closing instance stays in the group, and its tasks wait for its session to end.
            CloseOptions leave = CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
            Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
            HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(setting("PORT"))), 0);
            server.createContext("/metrics", exchange -> {
                byte[] body = share(streams).getBytes();
                exchange.sendResponseHeaders(200, body.length);
                exchange.getResponseBody().write(body);
                exchange.close();
            });
            server.start();
        }
    }

    /** How many tasks run here, and how many standbys have caught up. */
    static String share(KafkaStreams streams) {
        int running = 0;
        int warm = 0;
        if (streams.state() == KafkaStreams.State.RUNNING) {
            Map<Integer, LagInfo> lags = streams.allLocalStorePartitionLags().values().stream().findAny().orElse(Map.of());
            for (ThreadMetadata thread : streams.metadataForLocalThreads()) {
                running += thread.activeTasks().size();
                for (TaskMetadata standby : thread.standbyTasks()) {
                    LagInfo lag = lags.get(standby.taskId().partition());
                    warm += lag != null && lag.offsetLag() <= CAUGHT_UP ? 1 : 0;
                }
            }
        }
        return "running " + running + "\nwarm " + warm + "\n";
    }

    static void define(String job, StreamsBuilder builder) {
        KStream<String, Click> clicks = read(builder, setting("INPUT"));
        switch (job) {
            // Only the new key crosses the repartition topic, since a count needs no more.
            case "rekey" -> writeWindows(clicks.map((user, click) -> KeyValue.pair(click.product, ""))
                    .groupByKey(Grouped.with(TEXT, TEXT)).windowedBy(MINUTE).count());
            case "count", "users" -> writeWindows(clicks.groupByKey().windowedBy(MINUTE).count());
            case "hop" -> writeWindows(clicks.groupByKey()
                    .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(10), GRACE).advanceBy(Duration.ofMinutes(1)))
                    .count());
            case "sessions" -> writeWindows(clicks.groupByKey()
                    .windowedBy(SessionWindows.ofInactivityGapAndGrace(Duration.ofSeconds(30), GRACE)).count());
            case "filter" -> write(clicks.filter((user, click) -> click.cents >= 1000)
                    .mapValues(click -> new Priced(click.id, click.product, click.cents)), Priced.class);
            case "chain" -> {
                Repartitioned<String, Priced> shuffle = Repartitioned.with(TEXT, json(Priced.class));
                write(clicks.mapValues(click -> new Priced(click.id, click.product, click.cents))
                        .selectKey((key, priced) -> Long.toString(priced.id())).repartition(shuffle)
                        .selectKey((key, priced) -> Integer.toString(priced.cents())).repartition(shuffle)
                        .selectKey((key, priced) -> priced.product()).repartition(shuffle), Priced.class);
            }
            case "join" -> write(clicks.join(
                    read(builder, setting("SECOND_INPUT")),
                    (click, order) -> new Pair(click.id, order.id),
                    JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(10), GRACE).before(Duration.ZERO),
                    StreamJoined.with(TEXT, CLICK, CLICK)), Pair.class);
            case "repeats" -> write(clicks.merge(read(builder, setting("SECOND_INPUT")))
                    .groupByKey(Grouped.with(TEXT, CLICK)).count().toStream().filter((user, count) -> count > 1), Long.class);
            default -> throw new IllegalArgumentException("No such job: " + job);
        }
    }

    /** Cached updates need no closing records, and after a repartition those would make others late. */
    static KStream<String, Click> read(StreamsBuilder builder, String topic) {
        Consumed<String, Click> consumed =
                Consumed.with(TEXT, CLICK).withTimestampExtractor((record, previous) -> ((Click) record.value()).at);
        return builder.stream(topic, consumed).filter((key, click) -> click.id >= 0);
    }

    static void writeWindows(KTable<Windowed<String>, Long> counts) {
        write(counts.toStream().map((key, count) ->
                KeyValue.pair(key.key(), new Result(key.window().start(), key.window().end(), count))), Result.class);
    }

    static <T> void write(KStream<String, T> results, Class<T> type) {
        results.to(setting("OUTPUT"), Produced.with(TEXT, json(type)));
    }

    static Properties properties() {
        Properties properties = new Properties();
        properties.put("bootstrap.servers", setting("BROKERS"));
        properties.put("application.id", setting("APP"));
        properties.put("state.dir", setting("STATE_DIR"));
        properties.put("processing.guarantee", "exactly_once_v2");
        if (!setting("COMMIT_MS").isEmpty()) {
            properties.put("commit.interval.ms", setting("COMMIT_MS"));
        }
        // Millions of tiny entries, each seen once, gain nothing from a large cache and would overflow the heap.
        properties.put("statestore.cache.max.bytes", (setting("JOB").equals("repeats") ? 32 : 256) << 20);
        properties.put("producer.batch.size", 256 << 10);
        properties.put("restore.consumer.max.poll.records", 10_000);
        if (IN_GROUP) {
            properties.put("num.standby.replicas", 1);
            properties.put("main.consumer.session.timeout.ms", setting("SESSION_MS"));
            properties.put("main.consumer.heartbeat.interval.ms", 500); // as thalweg's
            properties.put("max.warmup.replicas", setting("PARTITIONS"));
            properties.put("probing.rebalance.interval.ms", 60_000); // the least allowed
        } else {
            // A restart then takes its predecessor's place without waiting for the session to time out.
            properties.put("main.consumer.group.instance.id", "only");
        }
        properties.put("enable.metrics.push", false);
        return properties;
    }

    static <T> Serde<T> json(Class<T> type) {
        ObjectReader reader = MAPPER.readerFor(type);
        ObjectWriter writer = MAPPER.writerFor(type);
        return Serdes.serdeFrom((topic, value) -> {
            try {
                return writer.writeValueAsBytes(value);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }, (topic, data) -> {
            try {
                return data == null ? null : reader.<T>readValue(data);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
    }

    static String setting(String name) {
        return System.getenv("BENCH_" + name);
    }
}

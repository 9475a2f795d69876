import java.io.IOException;
import java.nio.file.Path;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.annotation.DataTypeHint;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TablePipeline;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.functions.ScalarFunction;

/** One of Nexmark's queries on Flink SQL, in one process. The argument is the folder of the queries. */
public class Peer {
    /**
     * The published set-up also splits distinct aggregates. That spreads a hot key over many tasks, so with one task it
     * is only more work.
     */
    static final Map<String, String> TUNING = Map.of(
            "table.local-time-zone", "UTC",
            "table.exec.mini-batch.enabled", "true",
            "table.exec.mini-batch.size", "50000",
            // Each checkpoint ends a mini-batch anyway, so a shorter wait would only make them smaller.
            "table.exec.mini-batch.allow-latency", "5 s",
            // One task cannot reorder a key's updates, so the sink needs no state to put them right.
            "table.exec.sink.upsert-materialize", "NONE",
            "pipeline.max-parallelism", "1",
            "state.backend.rocksdb.timer-service.factory", "HEAP",
            "state.backend.rocksdb.use-bloom-filter", "true",
            // Each checkpoint writes files, and compaction rewrites them, on the job's own core.
            "state.backend.rocksdb.compression.per.level", "NO_COMPRESSION");

    public static void main(String[] arguments) throws Exception {
        pipeline(Path.of(arguments[0], Setup.setting("JOB") + ".sql")).execute().await();
    }

    static TablePipeline pipeline(Path file) throws IOException {
        Query query = Query.read(file);
        Configuration configuration = Setup.configuration("rocksdb");
        TUNING.forEach(configuration::setString);
        query.options().forEach(configuration::setString);
        TableEnvironment flink = StreamTableEnvironment.create(
                StreamExecutionEnvironment.createLocalEnvironment(1, configuration),
                EnvironmentSettings.newInstance().withConfiguration(configuration).build());
        flink.createTemporarySystemFunction("highest_bids", HighestBids.class);
        flink.createTemporarySystemFunction("millis", Millis.class);
        flink.createTemporarySystemFunction("side_input", SideInput.class);
        Input.declare(flink, query);
        Table results = flink.sqlQuery(query.sql());
        return results.insertInto(Output.describe(results.getResolvedSchema(), query));
    }

    /** A window's bound as milliseconds since 1970, for which Flink SQL has no function. */
    public static class Millis extends ScalarFunction {
        public long eval(@DataTypeHint("TIMESTAMP(3)") LocalDateTime time) {
            return time.toInstant(ZoneOffset.UTC).toEpochMilli();
        }
    }
}

import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import org.apache.flink.configuration.Configuration;

/** What the DataStream and SQL peers share: Flink in one process, on loopback, with exactly-once checkpoints. */
class Setup {
    static final Map<String, String> CONSUMER = Map.of("max.poll.records", "2000", "enable.metrics.push", "false");
    static final Map<String, String> PRODUCER =
            Map.of("transaction.timeout.ms", "60000", "enable.metrics.push", "false");

    /** The state backend is hashmap or rocksdb. */
    static Configuration configuration(String backend) {
        Map<String, String> options = new HashMap<>();
        options.put("state.backend.type", backend);
        options.put("execution.checkpointing.mode", "EXACTLY_ONCE");
        options.put("execution.checkpointing.interval", setting("COMMIT_MS") + " ms");
        options.put("execution.checkpointing.dir", "file://" + setting("STATE_DIR"));
        options.put("execution.checkpointing.incremental", "true");
        options.put("pipeline.object-reuse", "true");
        options.put("taskmanager.memory.managed.size", "256m");
        options.put("restart-strategy.type", "none");
        for (String host : new String[] {
            "rest.address", "rest.bind-address", "jobmanager.rpc.address", "jobmanager.bind-host",
            "taskmanager.host", "taskmanager.bind-host"
        }) {
            options.put(host, "127.0.0.1");
        }
        options.put("rest.bind-port", "0");
        return Configuration.fromMap(options);
    }

    static Properties properties(Map<String, String> options) {
        Properties properties = new Properties();
        properties.putAll(options);
        return properties;
    }

    static String setting(String name) {
        return System.getenv("BENCH_" + name);
    }
}

import java.nio.file.Path;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.catalog.Column;
import org.apache.flink.table.catalog.ResolvedSchema;
import org.apache.flink.table.types.DataType;

/** Where a query's results go, as JSON and exactly once: appended to a topic, upserted into it, or written to files. */
class Output {
    static TableDescriptor describe(ResolvedSchema results, Query query) {
        Schema.Builder schema = Schema.newBuilder();
        for (Column column : results.getColumns()) {
            DataType type = column.getDataType();
            schema.column(column.getName(), query.key().contains(column.getName()) ? type.notNull() : type.nullable());
        }
        if (!query.folders().isEmpty()) {
            return files().partitionedBy(query.folders().toArray(String[]::new)).schema(schema.build()).build();
        }
        if (!query.key().isEmpty()) {
            return upserts().schema(schema.primaryKey(query.key()).build()).build();
        }
        return topic("kafka").schema(schema.build()).build();
    }

    private static TableDescriptor.Builder topic(String connector) {
        TableDescriptor.Builder topic = TableDescriptor.forConnector(connector)
                .option("topic", Setup.setting("OUTPUT"))
                .option("value.format", "json")
                .option("sink.delivery-guarantee", "exactly-once")
                .option("sink.transactional-id-prefix", Setup.setting("APP"))
                .option("sink.transaction-naming-strategy", "POOLING")
                .option("properties.bootstrap.servers", Setup.setting("BROKERS"))
                .option("properties.batch.size", "262144")
                .option("properties.linger.ms", "100")
                .option("properties.send.buffer.bytes", "-1");
        Setup.PRODUCER.forEach((name, value) -> topic.option("properties." + name, value));
        return topic;
    }

    /** The buffer keeps only a key's last update. Each checkpoint empties it, so its own interval can be long. */
    private static TableDescriptor.Builder upserts() {
        return topic("upsert-kafka")
                .option("key.format", "json")
                .option("sink.buffer-flush.max-rows", "50000")
                .option("sink.buffer-flush.interval", "1 min");
    }

    /** A checkpoint commits only the files that are closed, so one is closed as often, and as soon as it falls idle. */
    private static TableDescriptor.Builder files() {
        return TableDescriptor.forConnector("filesystem")
                .format("json")
                .option("path", Path.of(Setup.setting("FILES")).toUri().toString())
                .option("sink.rolling-policy.rollover-interval", Setup.setting("COMMIT_MS") + " ms")
                .option("sink.rolling-policy.inactivity-interval", "100 ms")
                .option("sink.rolling-policy.check-interval", "100 ms");
    }
}

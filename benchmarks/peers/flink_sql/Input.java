import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.TableEnvironment;

/**
 * The input topic, as the views `persons`, `auctions` and `bids`.
 *
 * <p>Flink's Kafka source decodes every declared field, used or not. So only those that the query mentions are
 * declared, and the parser skips the rest. Likewise `rowtime` and its watermark exist only if it mentions them.
 */
class Input {
    /** In the order of `event_type`. */
    private static final List<Kind> KINDS = List.of(
            new Kind("person", "id name emailAddress creditCard city state dateTime extra"),
            new Kind("auction", "id itemName description initialBid reserve dateTime expires seller category extra"),
            new Kind("bid", "auction bidder price channel url dateTime extra"));
    private static final Set<String> NUMBERS = Set.of(
            "id", "dateTime", "initialBid", "reserve", "expires", "seller", "category", "auction", "bidder", "price");

    private record Kind(String name, String fields) {
        String view() {
            return name + "s";
        }

        boolean isRead(Query query) {
            return query.mentions(view()) || query.mentions("unique_" + view());
        }

        /** Fills the template with the name and the type of each field that the query mentions. */
        String each(Query query, String template) {
            return Stream.of(fields.split(" "))
                    .filter(query::mentions)
                    .map(field -> template.formatted(field, NUMBERS.contains(field) ? "BIGINT" : "STRING"))
                    .collect(Collectors.joining(", "));
        }
    }

    static void declare(TableEnvironment flink, Query query) {
        List<Kind> kinds = KINDS.stream().filter(kind -> kind.isRead(query)).toList();
        boolean isTimed = query.mentions("rowtime");
        Schema.Builder schema = Schema.newBuilder().column("event_type", "INT");
        kinds.forEach(kind -> schema.column(kind.name(), "ROW<" + kind.each(query, "`%s` %s") + ">"));
        if (isTimed) {
            schema.columnByMetadata("rowtime", DataTypes.TIMESTAMP_LTZ(3), "timestamp")
                    .watermark("rowtime", "rowtime - INTERVAL '4' SECOND");
        }
        flink.createTemporaryTable("events", topic().schema(schema.build()).build());
        for (Kind kind : kinds) {
            String columns = kind.each(query, "events." + kind.name() + ".`%s`") + (isTimed ? ", rowtime" : "");
            flink.executeSql("CREATE TEMPORARY VIEW %s AS SELECT %s FROM events WHERE event_type = %d"
                    .formatted(kind.view(), columns, KINDS.indexOf(kind)));
            if (query.mentions("unique_" + kind.view())) {
                declareUnique(flink, kind, query);
            }
        }
    }

    /**
     * The same rows, in a form that shows the planner that ids are unique, which a Kafka table cannot declare. A join
     * on the id then reads one value from RocksDB for each row of its other side, and does not open an iterator.
     */
    private static void declareUnique(TableEnvironment flink, Kind kind, Query query) {
        flink.executeSql("""
                CREATE TEMPORARY VIEW unique_%1$s AS SELECT %2$s
                FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY PROCTIME()) AS place FROM %1$s)
                WHERE place = 1""".formatted(kind.view(), kind.each(query, "`%s`")));
    }

    private static TableDescriptor.Builder topic() {
        TableDescriptor.Builder topic = TableDescriptor.forConnector("kafka")
                .format("json")
                .option("topic", Setup.setting("INPUT"))
                .option("scan.startup.mode", "earliest-offset")
                .option("properties.bootstrap.servers", Setup.setting("BROKERS"))
                .option("properties.group.id", Setup.setting("APP"))
                .option("properties.check.crcs", "false") // as librdkafka
                .option("properties.receive.buffer.bytes", "-1"); // The kernel sizes it, as for librdkafka.
        Setup.CONSUMER.forEach((name, value) -> topic.option("properties." + name, value));
        return topic;
    }
}

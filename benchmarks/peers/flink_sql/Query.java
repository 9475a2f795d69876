import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * A file of one SELECT. Comments of three forms say how to run it:
 *
 * <pre>
 * -- key: a, b            The results are updates, by these columns.
 * -- folders: a, b        The results go to files, in folders named by these columns.
 * -- set: option = value  One of Flink's options, for this query alone.
 * </pre>
 *
 * <p>`${name}` stands for the text of parts/name.sql, which several queries share.
 */
record Query(String sql, List<String> key, List<String> folders, Map<String, String> options) {
    static Query read(Path file) throws IOException {
        String text = expanded(file);
        Map<String, String> options = listed(text, "set").stream()
                .map(option -> option.split(" = "))
                .collect(Collectors.toMap(option -> option[0], option -> option[1]));
        return new Query(text.replaceAll("(?m)^ *--.*$", ""), listed(text, "key"), listed(text, "folders"), options);
    }

    boolean mentions(String name) {
        return Pattern.compile("\\b" + name + "\\b").matcher(sql).find();
    }

    private static String expanded(Path file) throws IOException {
        String text = Files.readString(file);
        for (MatchResult use : Pattern.compile("\\$\\{(\\w+)}").matcher(text).results().toList()) {
            Path part = file.resolveSibling("parts").resolve(use.group(1) + ".sql");
            text = text.replace(use.group(), Files.readString(part).strip());
        }
        return text;
    }

    private static List<String> listed(String text, String label) {
        String prefix = "-- " + label + ": ";
        return text.lines()
                .filter(line -> line.startsWith(prefix))
                .flatMap(line -> List.of(line.substring(prefix.length()).split(", ")).stream())
                .toList();
    }
}

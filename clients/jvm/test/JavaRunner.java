import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import gpir.BlockingClient;
import gpir.GpirException;
import gpir.Mode;
import gpir.Options;
import gpir.Row;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Objects;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;

/**
 * The conformance runner for the blocking client. clients/conformance/README.md has its protocol.
 */
final class JavaRunner {
  private static final HexFormat HEX = HexFormat.of();
  private static BlockingClient client;

  private JavaRunner() {}

  public static void main(String[] arguments) throws Throwable {
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      var words = List.of(line.split(" "));
      try {
        var answer = new ArrayList<>(List.of("ok"));
        answer.addAll(run(words.get(0), rest(words)));
        System.out.println(String.join(" ", answer));
      } catch (GpirException error) {
        int status = Objects.requireNonNullElse(error.getStatus(), 0);
        System.out.println(
            "error " + wireName(error.getKind()) + " " + status + " " + error.getMessage());
      } catch (InterruptedException error) {
        System.out.println("error cancelled 0 " + error);
      }
    }
    close();
  }

  private static List<String> run(String command, List<String> words) throws Throwable {
    return switch (command) {
      case "connect" -> connect(words.get(0), rest(words));
      case "mode" -> List.of(wireName(client.getInfo().getMode()));
      case "get" -> get(words.stream().mapToLong(Long::parseLong).toArray());
      case "lookup" -> lookup(words);
      case "parallel" -> parallel(words);
      case "cancel" -> cancel(Long.parseLong(words.get(0)), rest(words));
      default -> throw new IllegalArgumentException("no command is named " + command);
    };
  }

  private static List<String> connect(String url, List<String> settings)
      throws GpirException, InterruptedException {
    close();
    var options = new Options();
    for (String setting : settings) {
      String[] parts = setting.split("=", 2);
      options = with(options, parts[0], parts[1]);
    }
    client = BlockingClient.connect(url, options);
    return List.of();
  }

  private static Options with(Options options, String name, String value) {
    return switch (name) {
      case "token" -> options.withToken(value);
      case "mode" ->
          options.withMode(Mode.valueOf(value.toUpperCase(Locale.ROOT).replace('-', '_')));
      case "pad_to" -> options.withPadTo(Integer.parseInt(value));
      case "timeout_ms" -> options.withTimeout(Duration.ofMillis(Long.parseLong(value)));
      case "deadline_ms" -> options.withDeadline(Duration.ofMillis(Long.parseLong(value)));
      case "oprf_public_key" -> options.withOprfPublicKey(value);
      default -> throw new IllegalArgumentException("no option is named " + name);
    };
  }

  private static void close() {
    if (client != null) {
      client.close();
    }
  }

  private static List<String> get(long[] indices) throws GpirException, InterruptedException {
    return client.getMany(indices).stream().map(JavaRunner::encode).toList();
  }

  private static List<String> lookup(List<String> keys) throws GpirException, InterruptedException {
    List<byte[]> bytes = keys.stream().map(key -> HEX.parseHex(key.substring(1))).toList();
    List<List<Row>> found =
        keys.get(0).startsWith("b")
            ? client.lookupManyBytes(bytes)
            : client.lookupMany(bytes.stream().map(key -> new String(key, UTF_8)).toList());
    return found.stream().map(JavaRunner::encodeRows).toList();
  }

  private static List<String> parallel(List<String> keys) throws Throwable {
    var calls = keys.stream().map(key -> new FutureTask<>(() -> lookup(List.of(key)))).toList();
    calls.forEach(call -> new Thread(call).start());
    var found = new ArrayList<String>();
    for (var call : calls) {
      found.addAll(outcome(call));
    }
    return found;
  }

  private static List<String> cancel(long milliseconds, List<String> keys) throws Throwable {
    var call = new FutureTask<>(() -> lookup(keys));
    var thread = new Thread(call);
    thread.start();
    Thread.sleep(milliseconds);
    thread.interrupt();
    return outcome(call);
  }

  private static List<String> outcome(FutureTask<List<String>> call) throws Throwable {
    try {
      return call.get();
    } catch (ExecutionException wrapper) {
      throw wrapper.getCause();
    }
  }

  private static String encodeRows(List<Row> rows) {
    return rows.stream().map(JavaRunner::encodeRow).collect(joining("", "[", "]"));
  }

  private static String encodeRow(Row row) {
    return row.getFields().entrySet().stream()
        .map(field -> field.getKey() + "=" + encode(field.getValue()) + ";")
        .collect(joining("", "{", "}"));
  }

  private static String encode(Object value) {
    return value instanceof String text
        ? "t" + HEX.formatHex(text.getBytes(UTF_8))
        : "b" + HEX.formatHex((byte[]) value);
  }

  private static String wireName(Enum<?> constant) {
    return constant.name().toLowerCase(Locale.ROOT).replace('_', '-');
  }

  private static List<String> rest(List<String> words) {
    return words.subList(1, words.size());
  }
}

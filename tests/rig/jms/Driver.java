import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Stock JMS clients, driven by one JSON request per line. Each request runs in its own thread. */
public final class Driver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Map<String, Client> CLIENTS = new ConcurrentHashMap<>();

  private Driver() {}

  public static void main(String[] arguments) throws IOException {
    BufferedReader in =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      JsonNode request = JSON.readTree(line);
      new Thread(() -> answer(request)).start();
    }
    Runtime.getRuntime().halt(0);
  }

  private static void answer(JsonNode request) {
    Map<String, Object> reply = new HashMap<>();
    reply.put("id", request.get("id"));
    try {
      String name = request.get("client").asText();
      if (request.get("op").asText().equals("administer")) {
        reply.put("confirmed", Administrator.ask(request));
      } else if (request.get("op").asText().equals("open")) {
        CLIENTS.put(name, new Client(request));
      } else {
        CLIENTS.get(name).run(request, reply);
      }
      if (request.get("op").asText().equals("close")) {
        CLIENTS.remove(name);
      }
    } catch (Exception | OutOfMemoryError failure) {
      reply.put("error", failure.toString());
    }
    try {
      byte[] line = JSON.writeValueAsBytes(reply);
      synchronized (System.out) {
        System.out.write(line);
        System.out.println();
      }
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }
}

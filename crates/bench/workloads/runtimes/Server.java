import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.zip.GZIPOutputStream;

/** Serves a compressed list on the loopback port that is its argument. */
public class Server {
  static void answer(HttpExchange exchange) throws IOException {
    String path = exchange.getRequestURI().getPath().replaceAll("[^a-z0-9]+", "-");
    String list =
        IntStream.range(0, 300).mapToObj(i -> String.format("%s %04x", path, i * 7919)).sorted().collect(Collectors.joining("\n"));
    exchange.sendResponseHeaders(200, 0);
    try (GZIPOutputStream body = new GZIPOutputStream(exchange.getResponseBody())) {
      body.write(list.getBytes(StandardCharsets.UTF_8));
    }
  }

  public static void main(String[] arguments) throws IOException {
    HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(arguments[0])), 0);
    server.createContext("/", Server::answer);
    server.setExecutor(Executors.newFixedThreadPool(4));
    server.start();
  }
}

import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.ThreadLocalRandom;

/** Made-up orders in JSON. Keys repeat; ids, times, amounts and quantities are random. */
final class Orders {
  private static final List<String> CURRENCIES = List.of("EUR", "USD", "GBP", "JPY", "CHF");
  private static final List<String> STATES = List.of("reserved", "backordered", "picked");

  private Orders() {}

  /** It takes lines until it has about that many bytes. */
  static byte[] ofSize(int bytes) {
    ThreadLocalRandom random = ThreadLocalRandom.current();
    StringBuilder order = new StringBuilder(bytes + 128);
    order.append("{\"orderId\":\"").append(new UUID(random.nextLong(), random.nextLong()));
    order.append("\",\"customerId\":\"").append(new UUID(random.nextLong(), random.nextLong()));
    order.append("\",\"createdAt\":\"").append(Instant.now());
    order.append("\",\"currency\":\"").append(CURRENCIES.get(random.nextInt(CURRENCIES.size())));
    order.append("\",\"lines\":[");
    for (String comma = ""; order.length() < bytes - 48; comma = ",") {
      order.append(comma).append("{\"sku\":\"SKU-").append(random.nextInt(100_000, 1_000_000));
      order.append("\",\"quantity\":").append(random.nextInt(1, 20));
      order.append(",\"unitPrice\":").append(random.nextInt(100, 50_000) / 100.0);
      order.append(",\"warehouse\":").append(random.nextInt(40));
      order.append(",\"state\":\"").append(STATES.get(random.nextInt(STATES.size()))).append("\"}");
    }
    return order.append("]}").toString().getBytes(StandardCharsets.UTF_8);
  }
}

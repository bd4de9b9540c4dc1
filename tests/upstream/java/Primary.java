package io.mqtwin.upstream;

import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.MultiKahaDBPersistenceAdapter;
import org.apache.activemq.util.IntrospectionSupport;

/** Makes a test's broker the primary of epoch 1, with no lease, if mqtwin supports its store. */
public final class Primary {
  private static final String BOOKMARK = "topic@1";
  private static final long CONFIRM_MILLIS = 100;

  /** Below the ports that the kernel hands out, and none that a test names. */
  private static final AtomicInteger PORTS = new AtomicInteger(21000);

  private static final Map<BrokerService, Primary> STARTING = new ConcurrentHashMap<>();

  private final String port = Integer.toString(PORTS.incrementAndGet());
  private Requests requests;

  private Primary() {}

  /** Makes the plugin the broker's last, in the place of that of an earlier start. */
  public static void addPlugin(BrokerService service) throws Exception {
    PersistenceAdapter store = service.getPersistenceAdapter();
    if (!(store instanceof KahaDBPersistenceAdapter
        || store instanceof MultiKahaDBPersistenceAdapter
        || store instanceof JDBCPersistenceAdapter)) {
      return;
    }
    Primary primary = new Primary();
    Class<?> type = Class.forName(Requests.PACKAGE + "ReplicationPlugin");
    BrokerPlugin plugin = (BrokerPlugin) type.getConstructor().newInstance();
    IntrospectionSupport.setProperty(plugin, "site", Requests.SITE);
    IntrospectionSupport.setProperty(plugin, "listen", "stomp://127.0.0.1:" + primary.port);
    IntrospectionSupport.setProperty(plugin, "password", "upstream");
    Stream<BrokerPlugin> others =
        Stream.ofNullable(service.getPlugins())
            .flatMap(Stream::of)
            .filter(each -> !type.isInstance(each));
    service.setPlugins(Stream.concat(others, Stream.of(plugin)).toArray(BrokerPlugin[]::new));
    STARTING.put(service, primary);
  }

  /** The broker has installed its plugins, unless there is a failure. */
  public static void installed(BrokerService service, Broker outermost, Throwable failure)
      throws ReflectiveOperationException {
    Primary primary = STARTING.get(service);
    if (primary != null && failure == null) {
      primary.requests = new Requests(outermost);
    } else if (primary != null) {
      STARTING.remove(service);
      reportUnstarted(primary.port, failure);
    }
  }

  /** The last step of a broker's start, which has failed unless {@code startFailure} is null. */
  public static void open(BrokerService service, Throwable startFailure) throws Exception {
    Primary primary = STARTING.remove(service);
    if (primary == null) {
      return;
    }
    if (startFailure != null) {
      reportUnstarted(primary.port, startFailure);
      return;
    }
    try {
      primary.lead();
    } catch (Exception | LinkageError failure) {
      reportUnstarted(primary.port, failure);
      throw failure;
    }
    Events.write("primary", primary.port, "");
    service.addPreShutdownHook(() -> Events.write("stopped", primary.port, ""));
    Thread confirming = new Thread(() -> primary.confirmOutbox(service), "upstream-capture");
    confirming.setDaemon(true);
    confirming.start();
  }

  private static void reportUnstarted(String port, Throwable failure) {
    StringBuilder causes = new StringBuilder(failure.toString());
    for (Throwable cause = failure.getCause(); cause != null; cause = cause.getCause()) {
      causes.append("; ").append(cause);
    }
    Events.write("unstarted", port, causes.toString());
  }

  private void lead() throws Exception {
    boolean restarted = "primary".equals(requests.ask("state", Map.of()).get("role"));
    Map<?, ?> state =
        restarted
            ? requests.ask("open-alone", Map.of("epoch", "1"))
            : requests.ask("promote", firstEpoch());
    if (!"primary".equals(state.get("role")) || !"true".equals(state.get("serving"))) {
      throw new IllegalStateException("the broker is not a serving primary: " + state);
    }
  }

  private static Map<String, String> firstEpoch() {
    return Map.of(
        "group", "upstream",
        "epoch", "1",
        "at", "0:0",
        "scope", "",
        "seeded", "true",
        "hash", Base64.getEncoder().encodeToString(new byte[32]),
        "bookmark", BOOKMARK,
        "unsealed_since", "",
        "outwait_ms", "0");
  }

  /** As capture does, so that the outbox keeps no journal file in use and no bridge waiting. */
  private void confirmOutbox(BrokerService service) {
    Map<String, String> fetch = new HashMap<>();
    fetch.putAll(Map.of("epoch", "1", "bookmark", BOOKMARK, "max_bytes", "1", "wait_ms", "0"));
    fetch.putAll(Map.of("after", "0", "confirmed", "0"));
    try {
      while (service.isStarted() && !service.isStopping()) {
        String position = (String) requests.ask("fetch", fetch).get("position");
        String sequence = position.split(":")[1];
        fetch.putAll(Map.of("after", sequence, "confirmed", sequence));
        Thread.sleep(CONFIRM_MILLIS);
      }
    } catch (Exception failure) {
      if (service.isStarted() && !service.isStopping()) {
        Events.write("unconfirmed", port, failure.toString());
      }
    }
  }
}

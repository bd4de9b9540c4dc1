package io.mqtwin.plugin;

import io.mqtwin.plugin.control.BrokerConfiguration;
import io.mqtwin.plugin.control.Control;
import io.mqtwin.plugin.control.ControlChannel;
import io.mqtwin.plugin.control.Inspector;
import io.mqtwin.plugin.control.LeaseWatch;
import io.mqtwin.plugin.control.PortSecurity;
import io.mqtwin.plugin.control.ReplicationConnector;
import io.mqtwin.plugin.control.RoleChanges;
import io.mqtwin.plugin.control.SiteMetrics;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.gate.BridgeAnswers;
import io.mqtwin.plugin.gate.ClientLimits;
import io.mqtwin.plugin.gate.ClientThrottle;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.gate.MemoryChanges;
import io.mqtwin.plugin.gate.SafeguardMonitor;
import io.mqtwin.plugin.intercept.MemoryCursors;
import io.mqtwin.plugin.intercept.ScheduledSends;
import io.mqtwin.plugin.intercept.SchedulerFirings;
import io.mqtwin.plugin.intercept.StoreMethodCheck;
import io.mqtwin.plugin.intercept.StoreWrapper;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.intercept.UnansweredSends;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.lease.PromiseRequests;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.merge.Merger;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.scheduler.SchedulerMirror;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.SchedulerStore;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Objects;
import javax.net.ssl.SSLContext;
import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.MqtwinAdapters;
import org.apache.activemq.util.DefaultIOExceptionHandler;
import org.slf4j.LoggerFactory;

/** The one element of {@code activemq.xml} that installs mqtwin. Its role is not set here. */
public final class ReplicationPlugin implements BrokerPlugin {
  private static final long STOMP_DATA_BYTES = 100 << 20;

  private String site = "";
  private String listen = "";
  private String user = "mqtwin";
  private String password = "";
  private String passwordFile = "";
  private String tlsFile = "";
  private boolean allowPlainText;
  private long minFreeBytes = 128L << 20;
  private final ClientLimits.Values limits = new ClientLimits.Values();

  public ReplicationPlugin() {}

  /** The site's name in mqtwin's settings. */
  public void setSite(String site) {
    this.site = site;
  }

  /** Where capture, replay and the commands connect, such as {@code stomp+ssl://0.0.0.0:61620}. */
  public void setListen(String listen) {
    this.listen = listen;
  }

  public void setUser(String user) {
    this.user = user;
  }

  public void setPassword(String password) {
    this.password = password;
  }

  public void setPasswordFile(String passwordFile) {
    this.passwordFile = passwordFile;
  }

  /** Without a setter, Spring would refuse to start a broker whose XML has this property. */
  public void setGraceSeconds(long ignored) {
    LoggerFactory.getLogger(ReplicationPlugin.class)
        .warn("mqtwin: graceSeconds has no effect, as no site opens on a timer; remove it");
  }

  /** A standby applies nothing while its store's disk has less. */
  public void setMinFreeBytes(long minFreeBytes) {
    this.minFreeBytes = minFreeBytes;
  }

  public void setMaxMessageBytes(long maxMessageBytes) {
    limits.maxMessageBytes = maxMessageBytes;
  }

  public void setMaxTransactionBytes(long maxTransactionBytes) {
    limits.maxTransactionBytes = maxTransactionBytes;
  }

  public void setMaxDestinations(long maxDestinations) {
    limits.maxDestinations = maxDestinations;
  }

  /** The site's key and certificates, from `mqtwin plugin`. Without it, the broker's sslContext. */
  public void setTlsFile(String tlsFile) {
    this.tlsFile = tlsFile;
  }

  /** Lets {@code listen} be {@code stomp://} on another address than loopback. */
  public void setAllowPlainText(boolean allowPlainText) {
    this.allowPlainText = allowPlainText;
  }

  void refuseUnfitProperties() throws IOException, URISyntaxException {
    if (site.isEmpty()) {
      throw new Refusal(
          "the mqtwin plugin needs the property 'site': this broker's name in mqtwin.yaml");
    }
    boolean isPlain = listen.startsWith("stomp://") && tlsFile.isEmpty();
    if (!isPlain && !listen.startsWith("stomp+ssl://")) {
      throw new Refusal(
          "the mqtwin plugin needs the property 'listen', such as stomp+ssl://0.0.0.0:61620");
    }
    if (!allowPlainText) {
      PortSecurity.refusePlainText(new URI(listen));
    }
    secret();
    ownTls();
  }

  static void refuseUnfitClasses() throws Refusal {
    SupportedVersions.check(ActiveMQConnectionMetaData.PROVIDER_VERSION);
    BrokerInternals.checkLateMembers();
    StoreMethodCheck.check();
  }

  /** Returns the broker's store, which it does not open. */
  static Store refuseUnfit(BrokerService service) throws IOException {
    if (service.isDeleteAllMessagesOnStartup()) {
      throw new Refusal(
          "mqtwin keeps the site's role in the store; remove deleteAllMessagesOnStartup");
    }
    return MqtwinAdapters.storeOf(service.getPersistenceAdapter());
  }

  @Override
  public Broker installPlugin(Broker next) throws Exception {
    refuseUnfitProperties();
    refuseUnfitClasses();
    BrokerService service = next.getBrokerService();
    BrokerConfiguration configuration = new BrokerConfiguration(service);
    Store store = refuseUnfit(service);
    SSLContext tls = ownTls();
    if (service.getIoExceptionHandler() instanceof DefaultIOExceptionHandler) {
      // Starting the connectors again would open those of a fenced site. It restarts instead.
      ((DefaultIOExceptionHandler) service.getIoExceptionHandler()).setStopStartConnectors(false);
    }
    PersistenceAdapter adapter = service.getPersistenceAdapter();
    Site here = new Site(site, store, service);
    service.addShutdownHook(new RestartDelay(service, adapter));
    SchedulerStore schedulerStore = Installer.watchScheduler(next);
    SchedulerMirror jobs = new SchedulerMirror(here, schedulerStore);
    Transactions.Purge purge = Transactions.Purge.valueOf(MqtwinAdapters.purgeStrategyOf(adapter));
    Transactions transactions = new Transactions(here, jobs, new MemoryCursors(service), purge);
    SynchronousSends synchronousSends = new SynchronousSends(here, transactions);
    Promises promises = new Promises(here);
    Lease lease = new Lease(here, promises);
    UnansweredSends unanswered = new UnansweredSends(here, service.getTaskRunnerFactory());
    BridgeAnswers bridges = new BridgeAnswers(here, lease, synchronousSends);
    StoreWrapper stores =
        new StoreWrapper(here, adapter, transactions, synchronousSends, lease, unanswered);
    Installer.install(next, stores, transactions);
    BrokerInternals.forgetDeadLetters();
    ReplicationConnector connector = new ReplicationConnector(service, listenUri(), tls);
    Broker filtered = new ClientLimits(next, here, transactions, limits);
    SchedulerFirings firings = null;
    if (schedulerStore != null) {
      SchedulerBroker scheduler = (SchedulerBroker) next.getAdaptor(SchedulerBroker.class);
      firings = new SchedulerFirings(here, jobs, transactions, schedulerStore, scheduler);
      filtered = new ScheduledSends(filtered, transactions, schedulerStore);
    }
    ClientThrottle throttle =
        new ClientThrottle(filtered, here, lease, synchronousSends, unanswered, bridges);
    Broker plugins = installLaterPlugins(throttle, service);
    MirroredState mirrors = new MirroredState(here, plugins, transactions, jobs, firings);
    Broker noting = new MemoryChanges(plugins, mirrors, throttle, synchronousSends);
    Gate gate = new Gate(noting, here, lease, throttle, mirrors, transactions, connector);
    SiteMetrics metrics =
        new SiteMetrics(
            here, gate, throttle, synchronousSends, bridges, mirrors.policies, minFreeBytes);
    new SafeguardMonitor(here, gate, throttle).watch(service);
    metrics.register(service);
    Inspector inspector = new Inspector(here, service, configuration, mirrors);
    Merger merger = new Merger(here, gate, transactions, mirrors.paused);
    PromiseRequests requests = new PromiseRequests(here, lease, promises, service, tls);
    RoleChanges roles = new RoleChanges(here, gate, mirrors, lease, promises, requests);
    LeaseWatch watch = new LeaseWatch(here, gate, roles, lease, requests);
    gate.beforeListening(
        () -> {
          promises.start();
          watch.start();
        });
    Control control =
        new Control(
            here, gate, mirrors, inspector, metrics, throttle, lease, promises, requests, roles,
            merger);
    connector.leadTo(new ControlChannel(next, control, user, secret()));
    return gate;
  }

  /**
   * Installs the plugins that are listed after this one now, so that the gate can enclose them.
   * When the broker comes to each of them, it finds a stand-in that only puts the plugin back.
   */
  private Broker installLaterPlugins(Broker inner, BrokerService service) throws Exception {
    BrokerPlugin[] all = Objects.requireNonNullElse(service.getPlugins(), new BrokerPlugin[0]);
    int own = Arrays.asList(all).indexOf(this);
    Broker outer = inner;
    for (int index = own + 1; own >= 0 && index < all.length; index++) {
      int place = index;
      BrokerPlugin plugin = all[place];
      outer = plugin.installPlugin(outer);
      all[place] =
          unchanged -> {
            all[place] = plugin;
            return unchanged;
          };
    }
    return outer;
  }

  /** A rejoin sends a stranded commit whole, and STOMP's own limit is below the plugin's. */
  private URI listenUri() throws URISyntaxException {
    long most = Math.min(limits.maxMessageBytes, 1L << 30) + (32 << 20);
    String option = "wireFormat.maxDataLength=";
    if (listen.contains(option) || most <= STOMP_DATA_BYTES) {
      return new URI(listen);
    }
    return new URI(listen + (listen.contains("?") ? "&" : "?") + option + most);
  }

  /** Null if it has none. */
  private SSLContext ownTls() throws Refusal {
    return tlsFile.isEmpty() ? null : PortSecurity.load(tlsFile);
  }

  private String secret() throws Refusal {
    String secret = password;
    if (!passwordFile.isEmpty()) {
      try {
        secret = Files.readString(Path.of(passwordFile)).strip();
      } catch (IOException unreadable) {
        throw new Refusal("the mqtwin plugin cannot read its passwordFile: " + unreadable);
      }
    }
    if (secret.isEmpty()) {
      throw new Refusal("the mqtwin plugin needs the property 'passwordFile' or 'password'");
    }
    return secret;
  }
}

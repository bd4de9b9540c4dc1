package io.mqtwin.plugin;

import io.mqtwin.plugin.bridge.BridgeAnswers;
import io.mqtwin.plugin.bridge.BridgeDispatch;
import io.mqtwin.plugin.bridge.BridgeNotes;
import io.mqtwin.plugin.bridge.BridgeRepeats;
import io.mqtwin.plugin.bridge.KafkaWait;
import io.mqtwin.plugin.control.BrokerConfiguration;
import io.mqtwin.plugin.control.ChangeRequests;
import io.mqtwin.plugin.control.Control;
import io.mqtwin.plugin.control.ControlChannel;
import io.mqtwin.plugin.control.Inspector;
import io.mqtwin.plugin.control.LeaseWatch;
import io.mqtwin.plugin.control.PeerControl;
import io.mqtwin.plugin.control.PortSecurity;
import io.mqtwin.plugin.control.ReplicationConnector;
import io.mqtwin.plugin.control.RoleChanges;
import io.mqtwin.plugin.control.SiteBean;
import io.mqtwin.plugin.control.SiteMetrics;
import io.mqtwin.plugin.control.Watchers;
import io.mqtwin.plugin.format.KeyFolder;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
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
import io.mqtwin.plugin.jdbc.JdbcStore;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.lease.PromiseRequests;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.lease.StandbyPositions;
import io.mqtwin.plugin.lease.StoredAnswers;
import io.mqtwin.plugin.merge.Merger;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.rehearsal.Rehearsals;
import io.mqtwin.plugin.relay.Relay;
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
import java.util.UUID;
import javax.net.ssl.SSLContext;
import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.MqtwinAdapters;
import org.apache.activemq.util.DefaultIOExceptionHandler;

/**
 * The bean in {@code activemq.xml} that installs mqtwin in a broker. {@link #installPlugin} builds
 * and connects all parts of the plugin.
 *
 * <p>The site's role (primary or standby) is not a property: it is kept in the message store, and
 * the mqtwin commands change it.
 */
public final class ReplicationPlugin implements BrokerPlugin {
  /** ActiveMQ's default limit on the body of a STOMP frame. */
  private static final long STOMP_DEFAULT_MAX_BYTES = 100 << 20;

  private static final String JDBC_ADAPTER =
      "org.apache.activemq.store.jdbc.JDBCPersistenceAdapter";

  private String site = "";
  private String listen = "";
  private String user = "mqtwin";
  private String password = "";
  private String passwordFile = "";
  private String tlsFile = "";
  private String keyFolder = System.getProperty("activemq.conf", ".");
  private boolean allowPlainText;
  private boolean jmxFailover;
  private long minFreeBytes = 128L << 20;
  private final long xmlLoadedAtMillis = System.currentTimeMillis();
  private final ClientLimits.Values limits = new ClientLimits.Values();

  // Set by installPlugin, for a rehearsal to load its copy and open it.
  Site installedSite;
  RoleChanges installedRoles;

  public ReplicationPlugin() {}

  /** The site's name in mqtwin's settings. */
  public void setSite(String site) {
    this.site = site;
  }

  /** Where capture, replay and the commands connect, such as {@code stomp+ssl://0.0.0.0:61620}. */
  public void setListen(String listen) {
    this.listen = listen;
  }

  /** The user that mqtwin's jobs and commands log in as. */
  public void setUser(String user) {
    this.user = user;
  }

  public void setPassword(String password) {
    this.password = password;
  }

  /** A file that contains the user's password. If set, {@code password} is ignored. */
  public void setPasswordFile(String passwordFile) {
    this.passwordFile = passwordFile;
  }

  /** A standby stops applying events while its store's disk has less free space than this. */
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

  /**
   * The file with the site's key and certificates, which {@code mqtwin plugin} writes. If it is not
   * set, the plugin uses the broker's {@code <sslContext>}.
   */
  public void setTlsFile(String tlsFile) {
    this.tlsFile = tlsFile;
  }

  /** The folder with the keys that {@code mqtwin key} writes. The default is ActiveMQ's conf. */
  public void setKeyFolder(String keyFolder) {
    this.keyFolder = keyFolder;
  }

  /** Allows {@code listen} to be an unencrypted {@code stomp://} address other than loopback. */
  public void setAllowPlainText(boolean allowPlainText) {
    this.allowPlainText = allowPlainText;
  }

  /** Lets anyone who may invoke JMX operations on this broker make it the primary. */
  public void setJmxFailover(boolean jmxFailover) {
    this.jmxFailover = jmxFailover;
  }

  /** Refuses missing or unsafe properties, and a password file or TLS file that cannot be read. */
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
    loadTls();
  }

  /**
   * For a rehearsal: checks the properties, and then makes the plugin one that no job can reach.
   */
  void leaveGroupAlone() throws IOException, URISyntaxException {
    refuseUnfitProperties();
    listen = "stomp://127.0.0.1:0";
    tlsFile = "";
    passwordFile = "";
    password = UUID.randomUUID().toString();
    jmxFailover = false;
  }

  /** Refuses an ActiveMQ that is too old, or whose classes differ from what the plugin expects. */
  static void refuseUnfitClasses() throws Refusal {
    SupportedVersions.check(ActiveMQConnectionMetaData.PROVIDER_VERSION);
    BrokerInternals.checkLateMembers();
    StoreMethodCheck.check();
  }

  /** Refuses store settings that replication cannot work with. Returns the store, unopened. */
  Store refuseUnfit(BrokerService service) throws IOException {
    if (service.isDeleteAllMessagesOnStartup()) {
      throw new Refusal(
          "mqtwin keeps the site's role in the store; remove deleteAllMessagesOnStartup");
    }
    if (!OpenWire.isSameAs(service.getStoreOpenWireVersion())) {
      throw new Refusal("mqtwin needs a storeOpenWireVersion of 11 or 12; remove that attribute");
    }
    PersistenceAdapter adapter = service.getPersistenceAdapter();
    return isJdbc(adapter)
        ? JdbcStore.of(adapter, Math.max(limits.maxMessageBytes, limits.maxTransactionBytes))
        : MqtwinAdapters.storeOf(adapter);
  }

  /** By name, as a broker on KahaDB need not have that class. */
  private static boolean isJdbc(PersistenceAdapter adapter) {
    Class<?> type = adapter.getClass();
    while (type != null && !type.getName().equals(JDBC_ADAPTER)) {
      type = type.getSuperclass();
    }
    return type != null;
  }

  @Override
  public Broker installPlugin(Broker next) throws Exception {
    refuseUnfitProperties();
    refuseUnfitClasses();
    BrokerService service = next.getBrokerService();
    BrokerConfiguration configuration = new BrokerConfiguration(service);
    Store store = refuseUnfit(service);
    SSLContext tls = loadTls();
    if (service.getIoExceptionHandler() instanceof DefaultIOExceptionHandler) {
      // The handler would start a fenced site's connectors again. The broker restarts instead.
      ((DefaultIOExceptionHandler) service.getIoExceptionHandler()).setStopStartConnectors(false);
    }
    PersistenceAdapter adapter = service.getPersistenceAdapter();
    Site here = new Site(site, store, new KeyFolder(Path.of(keyFolder)), service);
    service.addShutdownHook(new RestartDelay(service, adapter, store));
    SchedulerStore schedulerStore = Installer.watchScheduler(next);
    SchedulerMirror schedulerMirror = new SchedulerMirror(here, schedulerStore);
    Transactions.Purge purge =
        isJdbc(adapter)
            ? Transactions.Purge.NEVER
            : Transactions.Purge.valueOf(MqtwinAdapters.purgeStrategyOf(adapter));
    Transactions transactions =
        new Transactions(here, schedulerMirror, new MemoryCursors(service), purge);
    StandbyPositions standbys = new StandbyPositions(here, service, tls);
    SynchronousSends synchronousSends = new SynchronousSends(here, transactions, standbys);
    Promises promises = new Promises(here);
    Lease lease = new Lease(here, promises);
    UnansweredSends unanswered = new UnansweredSends(here, service.getTaskRunnerFactory());
    KafkaWait kafkaWait = new KafkaWait(here, lease, synchronousSends);
    BridgeAnswers bridges = new BridgeAnswers(here, lease, kafkaWait);
    BridgeNotes notes = new BridgeNotes(here, transactions);
    StoreWrapper stores =
        new StoreWrapper(
            here, store.readers(adapter), transactions, synchronousSends, lease, unanswered);
    Installer.install(next, stores, transactions);
    BrokerInternals.forgetDeadLetters();
    ReplicationConnector connector = new ReplicationConnector(service, listenUri(), tls);
    Broker filtered = new ClientLimits(next, here, transactions, limits);
    SchedulerFirings firings = null;
    if (schedulerStore != null) {
      SchedulerBroker scheduler = (SchedulerBroker) next.getAdaptor(SchedulerBroker.class);
      firings =
          new SchedulerFirings(here, schedulerMirror, transactions, schedulerStore, scheduler);
      filtered = new ScheduledSends(filtered, transactions, schedulerStore);
    }
    filtered = new BridgeDispatch(new BridgeRepeats(filtered, here, notes), here, kafkaWait);
    ClientThrottle throttle =
        new ClientThrottle(filtered, here, lease, synchronousSends, unanswered, bridges);
    Broker plugins = installLaterPlugins(throttle, service);
    MirroredState mirrors =
        new MirroredState(here, plugins, transactions, schedulerMirror, firings);
    Broker memoryChanges = new MemoryChanges(plugins, mirrors, throttle, synchronousSends);
    Relay relay = new Relay(here, promises, service);
    Gate gate =
        new Gate(memoryChanges, here, lease, throttle, mirrors, transactions, connector, relay);
    SiteMetrics metrics =
        new SiteMetrics(
            here, gate, throttle, synchronousSends, bridges, mirrors.policies, minFreeBytes);
    new SafeguardMonitor(here, gate, throttle).watch(service);
    Watchers watchers = new Watchers(here);
    ChangeRequests changes = new ChangeRequests(here, watchers, jmxFailover);
    new SiteBean(here, gate, metrics, synchronousSends, changes).register(service);
    Inspector inspector = new Inspector(here, service, configuration, mirrors);
    Merger merger = new Merger(here, gate, transactions, mirrors.paused, notes);
    PromiseRequests requests =
        new PromiseRequests(here, lease, promises, service, tls, gate::advertise);
    RoleChanges roles = new RoleChanges(here, gate, mirrors, lease, promises, requests);
    LeaseWatch watch = new LeaseWatch(here, gate, roles, lease, requests, standbys);
    Rehearsals rehearsals = new Rehearsals(here, gate, service, minFreeBytes, xmlLoadedAtMillis);
    installedSite = here;
    installedRoles = roles;
    gate.beforeListening(
        () -> {
          rehearsals.cleanUp();
          promises.start();
          watch.start();
        });
    PeerControl peers = new PeerControl(promises, new StoredAnswers(here), relay);
    Control control =
        new Control(
            here,
            gate,
            mirrors,
            inspector,
            metrics,
            throttle,
            lease,
            promises,
            requests,
            roles,
            merger,
            peers,
            watchers,
            changes,
            rehearsals);
    connector.leadTo(new ControlChannel(next, control, user, secret()));
    return gate;
  }

  /**
   * Installs now the plugins that the XML lists after this one, so that the {@link Gate} encloses
   * them and decides when they start and stop. Each is replaced in the broker's array by a
   * stand-in, which installs nothing and puts the original back when the broker reaches it.
   */
  private Broker installLaterPlugins(Broker inner, BrokerService service) throws Exception {
    BrokerPlugin[] all = Objects.requireNonNullElse(service.getPlugins(), new BrokerPlugin[0]);
    int ownIndex = Arrays.asList(all).indexOf(this);
    Broker outer = inner;
    for (int index = ownIndex + 1; ownIndex >= 0 && index < all.length; index++) {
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

  /**
   * The {@code listen} address, with STOMP's frame limit raised if the largest allowed message
   * needs that. {@code mqtwin rejoin} sends stranded messages through this port.
   */
  private URI listenUri() throws URISyntaxException {
    long neededBytes = Math.min(limits.maxMessageBytes, 1L << 30) + (32 << 20);
    String option = "wireFormat.maxDataLength=";
    if (listen.contains(option) || neededBytes <= STOMP_DEFAULT_MAX_BYTES) {
      return new URI(listen);
    }
    return new URI(listen + (listen.contains("?") ? "&" : "?") + option + neededBytes);
  }

  /** The TLS context from {@code tlsFile}, or null if that property is not set. */
  private SSLContext loadTls() throws Refusal {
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

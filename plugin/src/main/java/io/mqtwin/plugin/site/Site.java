package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.BodyCipher;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.KeyFolder;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.function.UnaryOperator;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * This broker as a site of its group: the message store, the {@link Recorder} with the site's
 * state, and the {@link Committer} thread that writes both.
 *
 * <p>The recorder and the committer start on first use, because ActiveMQ installs plugins before it
 * opens the store, and a slave opens the store only when it gets the store's lock.
 */
public final class Site {
  private static final Logger LOG = LoggerFactory.getLogger(Site.class);

  public final String name;
  public final Store store;
  public final KeyFolder keys;
  private final BrokerService service;
  private volatile boolean isSlave;
  private volatile Recorder recorder;
  private volatile Committer committer;

  public Site(String name, Store store, KeyFolder keys, BrokerService service) {
    this.keys = keys;
    this.name = name;
    this.store = store;
    this.service = service;
  }

  /** A broker that may still be waiting for the store's lock must not touch the store. */
  public void setSlave(boolean mayLackLock) {
    isSlave = mayLackLock;
  }

  /** The recorder. The first call recovers the store, and starts the committer. */
  public Recorder recorder() throws IOException {
    committer();
    return recorder;
  }

  /** The recorder, for callers that run only after the site has started; null before that. */
  public Recorder startedRecorder() {
    return recorder;
  }

  public void refuseUnlessRoleServes() throws IOException {
    if (!recorder().role().takesClientWork()) {
      throw closedToClients();
    }
  }

  public Refusal closedToClients() throws IOException {
    return new Refusal("site " + name + " (" + recorder().role().word + ") is closed to clients");
  }

  /** The space that the outbox takes in the store. */
  public long outboxBytes() throws IOException {
    Outbox outbox = recorder().outbox();
    return outbox == null ? 0 : outbox.bytes();
  }

  /** The outbox's cap: the one in the settings, or else half of the broker's store limit. */
  public long outboxMaxBytes() throws IOException {
    long configuredBytes = recorder().rules().maxOutboxBytes;
    long storeLimitBytes = service.getSystemUsage().getStoreUsage().getLimit();
    return configuredBytes > 0 ? configuredBytes : storeLimitBytes / 2;
  }

  /**
   * Discards the frames that Kafka lacks, and stops recording. Replication is then reported as
   * broken until {@code mqtwin reseed}.
   */
  public void purgeOutbox(String reason) throws IOException {
    committer().runAlone(() -> recorder.purge("site " + name + " gave up its outbox: " + reason));
    LOG.error("mqtwin: replication is broken: {}; run `mqtwin reseed`", reason);
  }

  public Committer committer() throws IOException {
    return committer != null ? committer : start();
  }

  /** Makes a change that the store cannot make in a transaction, and returns when it is durable. */
  public void change(Event event) throws IOException {
    committer().runAlone(() -> recorder.change(event));
  }

  /** Adds or replaces an internal record, and returns when it is on disk. */
  public void putInternalRecord(String queue, long number, byte[] content) throws IOException {
    Operation old = new Operation(InternalRecords.remove(queue, number));
    committer().commit(List.of(old, new Operation(InternalRecords.add(queue, number, content))));
  }

  public void removeInternalRecord(String queue, long number) throws IOException {
    if (store.find(queue, InternalRecords.key(number)) != null) {
      committer().commit(List.of(new Operation(InternalRecords.remove(queue, number))));
    }
  }

  /** Changes and saves the site's state, within its current role and epoch. */
  public void updateState(UnaryOperator<SiteState> change) throws IOException {
    committer().runAlone(() -> recorder.save(change.apply(recorder.state())));
  }

  public boolean isStopping() {
    return service.isStopping() || service.isStopped();
  }

  /** True once the committer accepts no more work: after a failed write, or as the broker stops. */
  public boolean hasStopped() {
    return committer != null && committer.hasStopped();
  }

  public void stop() throws InterruptedException {
    if (committer != null) {
      committer.stop();
    }
    store.close();
  }

  /** Stops the broker from a new thread, because the stop may wait for the calling thread. */
  public void stopBroker(boolean restart) {
    Runnable stop =
        () -> {
          try {
            if (restart) {
              service.requestRestart();
            }
            service.stop();
          } catch (Exception failure) {
            LOG.error("mqtwin: could not stop the broker", failure);
          }
        };
    new Thread(stop, "mqtwin-stop").start();
  }

  private synchronized Committer start() throws IOException {
    if (isSlave) {
      throw new Refusal("this broker of site " + name + " has not started, or is a slave");
    }
    if (committer == null) {
      store.recover();
      SiteState stored = SiteState.load(store);
      if (stored.has(SiteState.SITE) && !stored.text(SiteState.SITE).equals(name)) {
        throw new Refusal(
            "this store belongs to site '"
                + stored.text(SiteState.SITE)
                + "', and the mqtwin plugin is set up as '"
                + name
                + "'; correct its site property, or start on an empty store");
      }
      recorder = new Recorder(store, new BodyCipher(keys));
      SiteState state = recorder.state();
      LOG.info(
          "mqtwin: site {} is {} at {}", name, state.role.word, state.position(SiteState.POSITION));
      if (state.has(SiteState.BROKEN)) {
        LOG.error(
            "mqtwin: replication is broken: {}; run `mqtwin reseed`", state.text(SiteState.BROKEN));
      }
      Committer started = new Committer(store, recorder, this::fail);
      started.start();
      committer = started;
    }
    return committer;
  }

  /**
   * Restarts the broker after a failed write, so that recovery establishes what the store contains.
   */
  public void fail(Throwable failure) {
    LOG.error("mqtwin: a write to the store failed, so the broker restarts to recover", failure);
    stopBroker(true);
  }
}

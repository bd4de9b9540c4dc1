package io.mqtwin.plugin;

import java.io.IOException;
import java.util.List;
import java.util.function.UnaryOperator;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One broker's share of the plugin: its store, its state and its writing thread. It starts on first
 * use, as plugins are installed before the store opens, and on a slave the store opens much later.
 */
final class Site {
  private static final Logger LOG = LoggerFactory.getLogger(Site.class);

  final String name;
  final Store store;
  private final BrokerService service;
  private volatile Recorder recorder;
  private volatile Committer committer;

  Site(String name, Store store, BrokerService service) {
    this.name = name;
    this.store = store;
    this.service = service;
  }

  Recorder recorder() throws IOException {
    committer();
    return recorder;
  }

  /** For callers that cannot come before the start. */
  Recorder started() {
    return recorder;
  }

  void refuseUnlessRoleServes() throws IOException {
    if (!recorder().role().takesClientWork()) {
      throw closedToClients();
    }
  }

  Refusal closedToClients() throws IOException {
    return new Refusal("site " + name + " (" + recorder().role().word + ") is closed to clients");
  }

  /** Gives up what Kafka lacks, and records nothing more: a loud break. */
  void purgeOutbox(String reason) throws IOException {
    committer().alone(() -> recorder.purge("site " + name + " gave up its outbox: " + reason));
    LOG.error("mqtwin: replication is broken: {}; run `mqtwin reseed`", reason);
  }

  Committer committer() throws IOException {
    return committer != null ? committer : start();
  }

  /** Makes a change that the store cannot make in a transaction, and returns when it is durable. */
  void change(Event event) throws IOException {
    committer().alone(() -> recorder.change(event));
  }

  void putNote(String queue, long number, byte[] content) throws IOException {
    Operation old = new Operation(Notes.remove(queue, number));
    committer().commit(List.of(old, new Operation(Notes.add(queue, number, content))));
  }

  void removeNote(String queue, long number) throws IOException {
    if (store.find(queue, Notes.key(number)) != null) {
      committer().commit(List.of(new Operation(Notes.remove(queue, number))));
    }
  }

  /** Changes what the site remembers, within its role and epoch. */
  void remember(UnaryOperator<State> change) throws IOException {
    committer().alone(() -> recorder.save(change.apply(recorder.state())));
  }

  boolean isStopping() {
    return service.isStopping() || service.isStopped();
  }

  /** After a failed write, or at the end of the broker's stop. */
  boolean hasStopped() {
    return committer != null && committer.hasStopped();
  }

  void stop() throws InterruptedException {
    if (committer != null) {
      committer.stop();
    }
  }

  /** Stops the broker from a thread of its own, as the caller may be one that a stop waits for. */
  void stopBroker(boolean restart) {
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
    if (committer == null) {
      store.recover();
      State stored = State.load(store);
      if (stored.has(State.SITE) && !stored.text(State.SITE).equals(name)) {
        throw new Refusal(
            "this store belongs to site '"
                + stored.text(State.SITE)
                + "', and the mqtwin plugin is set up as '"
                + name
                + "'; correct its site property, or start on an empty store");
      }
      recorder = new Recorder(store);
      State state = recorder.state();
      LOG.info(
          "mqtwin: site {} is {} at {}", name, state.role.word, state.position(State.POSITION));
      if (state.has(State.BROKEN)) {
        LOG.error(
            "mqtwin: replication is broken: {}; run `mqtwin reseed`", state.text(State.BROKEN));
      }
      Committer started = new Committer(store, recorder, this::fail);
      started.start();
      committer = started;
    }
    return committer;
  }

  void fail(Throwable failure) {
    LOG.error("mqtwin: a write to the store failed, so the broker restarts to recover", failure);
    stopBroker(true);
  }
}

package io.mqtwin.plugin.bridge;

import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.intercept.SynchronousSends;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import org.apache.activemq.broker.ConnectionContext;

/** A bridge's wait for Kafka. It has no timeout, as the message is safe in the sending broker. */
public final class KafkaWait {
  static final long SLICE_MILLIS = 50;

  private final Site site;
  private final Lease lease;
  private final SynchronousSends synchronousSends;

  public KafkaWait(Site site, Lease lease, SynchronousSends synchronousSends) {
    this.site = site;
    this.lease = lease;
    this.synchronousSends = synchronousSends;
  }

  /** Returns when Kafka has {@code goal}. Throws if the connection or the broker stops first. */
  void await(Position goal, ConnectionContext context) throws IOException, InterruptedException {
    while (!awaitBriefly(goal)) {
      if (context.getStopping().get() || site.isStopping()) {
        throw site.closedToClients();
      }
    }
  }

  /** True if the wait for {@code goal} is over. */
  boolean awaitBriefly(Position goal) throws InterruptedException {
    return servesWithoutKafka() || synchronousSends.awaitConfirmed(goal, SLICE_MILLIS);
  }

  /**
   * True if there is no confirmation to wait for: the site belongs to no group, its outbox was
   * purged, or an operator opened it with {@code --alone}.
   */
  private boolean servesWithoutKafka() {
    Recorder recorder = site.startedRecorder();
    Outbox outbox = recorder.outbox();
    return recorder.role() == Role.UNASSIGNED
        || (outbox != null && outbox.purged)
        || lease.isAlone();
  }
}

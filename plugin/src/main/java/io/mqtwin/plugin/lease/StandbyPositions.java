package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.Address;
import io.mqtwin.plugin.format.Protocol.AwaitStored;
import io.mqtwin.plugin.format.Protocol.StoredAnswer;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Peer;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * How far a primary's standbys have stored its commits, for {@code synchronous.until: standby}. A
 * thread for each peer always has a request waiting there, which {@link StoredAnswers} answers.
 *
 * <p>Only positions cross this link. Events reach a standby through Kafka alone, so that no standby
 * can pass the cut of a failover.
 */
public final class StandbyPositions {
  private static final Logger LOG = LoggerFactory.getLogger(StandbyPositions.class);
  private static final long RETRY_MILLIS = 200;

  /** A standby has caught up once it is no more than this far behind the primary. */
  private static final long NEAR_NANOS = TimeUnit.SECONDS.toNanos(1);

  private final Site site;
  private final BrokerService service;
  private final SSLContext tls;
  private final Map<Peer, Thread> askers = new ConcurrentHashMap<>();

  /**
   * The outbox of whose epoch a standby has the most, and how much. An epoch's number can recur.
   */
  private volatile Map.Entry<Outbox, Position> furthest;

  public StandbyPositions(Site site, BrokerService service, SSLContext tls) {
    this.site = site;
    this.service = service;
    this.tls = tls;
  }

  /** Starts and ends threads, so that there is one for each peer while the rule is in force. */
  public void follow() throws IOException {
    Recorder recorder = site.recorder();
    Set<Peer> peers =
        recorder.rules().waitsForStandby ? Set.copyOf(recorder.terms().peers.values()) : Set.of();
    askers.keySet().retainAll(peers);
    for (Peer peer : peers) {
      if (!askers.containsKey(peer)) {
        Thread thread = new Thread(() -> keepAsking(peer), "mqtwin-stored-" + peer.name);
        thread.setDaemon(true);
        askers.put(peer, thread);
        thread.start();
      }
    }
  }

  /** True from a failover that left the group no standby, until one has caught up. */
  public boolean lacksStandby() {
    Recorder recorder = site.startedRecorder();
    return recorder.rules().waitsForStandby && recorder.stores(SiteState.LACKS_STANDBY);
  }

  /** True if a synchronous request at that position need not wait for a standby any longer. */
  public boolean haveReached(Position goal) {
    Position known = furthestIn(site.startedRecorder().outbox());
    return !site.startedRecorder().rules().waitsForStandby
        || lacksStandby()
        || (known.epoch == goal.epoch && known.sequence >= goal.sequence);
  }

  /** Waits up to {@code millis} for {@link #haveReached}. False can come early. */
  public boolean await(Position goal, long millis) throws InterruptedException {
    if (haveReached(goal)) {
      return true;
    }
    synchronized (this) {
      if (!haveReached(goal)) {
        wait(millis);
      }
    }
    return haveReached(goal);
  }

  private void keepAsking(Peer peer) {
    Position known = Position.START;
    Position nearGoal = null;
    long nearByNanos = 0;
    try (PeerLink link = new PeerLink(peer, service, tls)) {
      while (askers.get(peer) == Thread.currentThread() && !site.isStopping()) {
        Outbox outbox = site.recorder().outbox();
        if (outbox != null && (nearGoal == null || System.nanoTime() - nearByNanos > 0)) {
          nearGoal = outbox.head().position;
          nearByNanos = System.nanoTime() + NEAR_NANOS;
          known = Position.START; // so that an idle standby answers too
        }
        try {
          known = ask(link, peer, known);
          record(outbox, known);
          if (nearGoal != null && !known.isBefore(nearGoal) && lacksStandby()) {
            site.updateState(state -> state.without(SiteState.LACKS_STANDBY));
            LOG.info(
                "mqtwin: site {} has caught up, so synchronous requests wait for it", peer.name);
          }
        } catch (IOException failure) {
          LOG.debug("mqtwin: site {} gives no position: {}", peer.name, failure.getMessage());
          Thread.sleep(RETRY_MILLIS);
        }
      }
    } catch (IOException | InterruptedException stopping) {
      LOG.debug("mqtwin: site {} is not asked for its position any more", peer.name, stopping);
    }
  }

  private Position ask(PeerLink link, Peer peer, Position known) throws IOException {
    Fields fields =
        new Fields()
            .put(Address.SITE, peer.name)
            .put(AwaitStored.GROUP, site.recorder().terms().group)
            .put(AwaitStored.BEYOND, known);
    return link.ask(fields.withVerb(AwaitStored.VERB)).get(StoredAnswer.STORED);
  }

  private Position furthestIn(Outbox outbox) {
    Map.Entry<Outbox, Position> last = furthest;
    return last != null && last.getKey() == outbox ? last.getValue() : Position.START;
  }

  /** {@code outbox} is the one that the site had before it asked. */
  private synchronized void record(Outbox outbox, Position stored) {
    if (outbox != null && stored.epoch == outbox.epoch && furthestIn(outbox).isBefore(stored)) {
      furthest = Map.entry(outbox, stored);
      notifyAll();
    }
  }
}

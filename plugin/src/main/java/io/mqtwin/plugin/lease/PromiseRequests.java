package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol;
import io.mqtwin.plugin.format.Protocol.Address;
import io.mqtwin.plugin.format.Protocol.Failure;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.Promise;
import io.mqtwin.plugin.format.Protocol.PromiseAnswer;
import io.mqtwin.plugin.format.Protocol.TrialPromise;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Peer;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The primary's side of promises: asks each other site, every second or sooner, to promise that it
 * will not be promoted, and passes the answers to the {@link Lease}. Each site is asked by its own
 * thread, so a silent site delays no other.
 */
public final class PromiseRequests {
  private static final Logger LOG = LoggerFactory.getLogger(PromiseRequests.class);
  private static final long MAX_PERIOD_MILLIS = 1000;
  private static final long FIRST_ANSWER_MILLIS = 3000;

  /** Adds to each request what else a peer should know of the primary. */
  public interface Advertiser {
    void advertise(Fields promise) throws IOException;
  }

  private final Advertiser advertiser;
  private final Site site;
  private final Lease lease;
  private final Promises promises;
  private final BrokerService service;
  private final SSLContext tls;
  private final Map<String, Asker> askers = new ConcurrentHashMap<>();

  public PromiseRequests(
      Site site,
      Lease lease,
      Promises promises,
      BrokerService service,
      SSLContext tls,
      Advertiser advertiser) {
    this.advertiser = advertiser;
    this.tls = tls;
    this.site = site;
    this.lease = lease;
    this.promises = promises;
    this.service = service;
  }

  /**
   * Starts and ends threads so that a primary has one for each peer, and any other site has none.
   */
  public synchronized void follow() throws IOException {
    Recorder recorder = site.recorder();
    Map<String, Peer> peers = recorder.role() == Role.PRIMARY ? recorder.terms().peers : Map.of();
    askers.values().removeIf(asker -> !asker.peer.equals(peers.get(asker.peer.name)));
    for (Peer peer : peers.values()) {
      if (!askers.containsKey(peer.name)) {
        Asker asker = new Asker(peer);
        askers.put(peer.name, asker);
        Thread thread = new Thread(asker, "mqtwin-promises-" + peer.name);
        thread.setDaemon(true);
        thread.start();
      }
    }
  }

  /**
   * Waits briefly for each peer's first answer, before a primary opens. A peer may know of a later
   * epoch whose seal Kafka has lost.
   */
  public void awaitFirstAnswers() throws IOException, InterruptedException {
    follow();
    for (Asker asker : askers.values()) {
      long remainingMillis = FIRST_ANSWER_MILLIS - millisSince(asker.startedNanos);
      asker.firstAttempt.await(remainingMillis, TimeUnit.MILLISECONDS);
    }
  }

  /** True while promises arrive so steadily that the lease needs no renewal through Kafka. */
  public boolean areAnswered() throws IOException {
    return lease.isPromisedWithin(3 * periodMillis());
  }

  /** Reports for each peer the time since its last promise, why it gives none, and its role. */
  public void describe(Fields fields) throws IOException {
    follow(); // so that a site which was just removed does not show as a standby
    askers.forEach(
        (name, asker) -> {
          fields.put(Protocol.Peer.SILENT_MILLIS.forSite(name), millisSince(asker.promisedNanos));
          fields.put(Protocol.Peer.TROUBLE.forSite(name), asker.trouble);
          fields.put(Protocol.Peer.ROLE.forSite(name), asker.role);
        });
  }

  /** Tests the connection to a peer, in any role. Returns the failure, or the empty string. */
  public String tryLink(Peer peer) {
    try (PeerLink link = new PeerLink(peer, service, tls)) {
      Fields trial = new Fields().put(Address.SITE, peer.name).put(TrialPromise.TRIAL, true);
      check(link.ask(trial.withVerb(TrialPromise.VERB)));
      return "";
    } catch (IOException failure) {
      return failure.getMessage();
    }
  }

  private static void check(Request reply) throws Refusal {
    if (!reply.verb.equals(Outcome.DONE)) {
      throw new Refusal(reply.get(Failure.REASON));
    }
  }

  private long periodMillis() throws IOException {
    long millis = site.recorder().terms().leaseMillis;
    return millis == 0 ? MAX_PERIOD_MILLIS : Math.min(millis / 10, MAX_PERIOD_MILLIS);
  }

  private long millisSince(long readingNanos) {
    return TimeUnit.NANOSECONDS.toMillis(lease.now() - readingNanos);
  }

  /** The thread that asks one peer. It ends when it is no longer in {@code askers}. */
  private final class Asker implements Runnable {
    final Peer peer;
    final long startedNanos = lease.now();
    final CountDownLatch firstAttempt = new CountDownLatch(1);
    volatile long promisedNanos = startedNanos;
    volatile String trouble = "";
    volatile String role = "";

    Asker(Peer peer) {
      this.peer = peer;
    }

    @Override
    public void run() {
      try (PeerLink link = new PeerLink(peer, service, tls)) {
        while (askers.get(peer.name) == this && !site.isStopping()) {
          report(ask(link));
          firstAttempt.countDown();
          Thread.sleep(periodMillis());
        }
      } catch (IOException | InterruptedException stopping) {
        LOG.debug("mqtwin: site {} is not asked any more", peer.name, stopping);
      }
    }

    /** Asks once. Returns why the peer did not promise, or the empty string if it did. */
    private String ask(PeerLink link) throws IOException {
      FailoverTerms terms = site.recorder().terms();
      Fields fields =
          new Fields()
              .put(Address.SITE, peer.name)
              .put(Promise.GROUP, terms.group)
              .put(Promise.EPOCH, terms.epoch);
      long askedNanos = lease.now();
      try {
        advertiser.advertise(fields);
        Request reply = link.ask(fields.withVerb(Promise.VERB));
        // A peer that is not in the group yet refuses with a reason alone.
        if (reply.verb.equals(Outcome.DONE) || reply.has(PromiseAnswer.NEWEST_EPOCH)) {
          promises.learnOf(reply.get(PromiseAnswer.NEWEST_EPOCH));
        }
        check(reply);
        lease.recordPromise(peer.name, askedNanos);
        promisedNanos = askedNanos;
        role = reply.get(PromiseAnswer.ROLE);
        return "";
      } catch (IOException failure) {
        role = "";
        return failure.getMessage();
      }
    }

    /** Logs when the peer stops or resumes promising. */
    private void report(String now) {
      if (now.isEmpty() && !trouble.isEmpty()) {
        LOG.info("mqtwin: site {} promises again not to be promoted", peer.name);
      } else if (!now.isEmpty() && trouble.isEmpty()) {
        LOG.warn("mqtwin: site {} gives no promise for the lease: {}", peer.name, now);
      }
      trouble = now;
    }
  }
}

package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Peer;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import org.apache.activemq.broker.BrokerService;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A primary's requests for promises. Each other site is asked again and again by a thread of its
 * own, so one that is silent delays no other.
 */
public final class PromiseRequests {
  private static final Logger LOG = LoggerFactory.getLogger(PromiseRequests.class);
  private static final long MAX_PERIOD_MILLIS = 1000;
  private static final long FIRST_ANSWER_MILLIS = 3000;

  private final Site site;
  private final Lease lease;
  private final Promises promises;
  private final BrokerService service;
  private final SSLContext tls;
  private final Map<String, Asker> askers = new ConcurrentHashMap<>();

  public PromiseRequests(
      Site site, Lease lease, Promises promises, BrokerService service, SSLContext tls) {
    this.tls = tls;
    this.site = site;
    this.lease = lease;
    this.promises = promises;
    this.service = service;
  }

  /** Starts and ends threads, so that a primary asks the peers of its terms and no other does. */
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

  /** Gives each peer a moment to tell of a later epoch, which the log may have lost. */
  public void awaitFirstAnswers() throws IOException, InterruptedException {
    follow();
    for (Asker asker : askers.values()) {
      long left = FIRST_ANSWER_MILLIS - millisSince(asker.startedAt);
      asker.tried.await(left, TimeUnit.MILLISECONDS);
    }
  }

  /** True while promises come so steadily that the lease needs no record in the log. */
  public boolean areAnswered() throws IOException {
    return lease.isPromisedWithin(3 * periodMillis());
  }

  /** Adds, for each peer, how long it has not promised, why not, and its role when it did. */
  public void describe(Map<String, String> fields) throws IOException {
    follow(); // or a site that has just been removed would still show as a standby
    askers.forEach(
        (name, asker) -> {
          fields.put("peer_silent_ms." + name, Long.toString(millisSince(asker.promisedAt)));
          fields.put("peer_trouble." + name, asker.trouble);
          fields.put("peer_role." + name, asker.role);
        });
  }

  /** Tries the link to a peer, in any role. Returns what is wrong with it, or nothing. */
  public String tryLink(Peer peer) {
    try (PeerLink link = new PeerLink(peer, service, tls)) {
      Map<String, String> fields = Map.of("site", peer.name, "trial", "true");
      check(link.ask(new Request("promise", fields, List.of())));
      return "";
    } catch (IOException failure) {
      return failure.getMessage();
    }
  }

  private static void check(Request reply) throws Refusal {
    if (!reply.verb.equals("done")) {
      throw new Refusal(reply.text("reason"));
    }
  }

  private long periodMillis() throws IOException {
    long millis = site.recorder().terms().leaseMillis;
    return millis == 0 ? MAX_PERIOD_MILLIS : Math.min(millis / 10, MAX_PERIOD_MILLIS);
  }

  private long millisSince(long reading) {
    return TimeUnit.NANOSECONDS.toMillis(lease.now() - reading);
  }

  private final class Asker implements Runnable {
    final Peer peer;
    final long startedAt = lease.now();
    final CountDownLatch tried = new CountDownLatch(1);
    volatile long promisedAt = startedAt;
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
          tried.countDown();
          Thread.sleep(periodMillis());
        }
      } catch (IOException | InterruptedException stopping) {
        LOG.debug("mqtwin: site {} is not asked any more", peer.name, stopping);
      }
    }

    /** Returns why the peer did not promise, or nothing. */
    private String ask(PeerLink link) throws IOException {
      FailoverTerms terms = site.recorder().terms();
      Map<String, String> fields =
          Map.of("site", peer.name, "group", terms.group, "epoch", Long.toString(terms.epoch));
      long askedAt = lease.now();
      try {
        Request reply = link.ask(new Request("promise", fields, List.of()));
        if (reply.fields.containsKey(SiteState.NEWEST_EPOCH)) {
          promises.learnOf(reply.number(SiteState.NEWEST_EPOCH));
        }
        check(reply);
        lease.recordPromise(peer.name, askedAt);
        promisedAt = askedAt;
        role = reply.text(SiteState.ROLE);
        return "";
      } catch (IOException failure) {
        role = "";
        return failure.getMessage();
      }
    }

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

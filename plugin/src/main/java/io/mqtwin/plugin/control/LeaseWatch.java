package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.gate.ClientThrottle;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.lease.PromiseRequests;
import io.mqtwin.plugin.lease.StandbyPositions;
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Closes a primary that may have been replaced, and opens one that is known not to have been.
 *
 * <p>This thread drops the clients itself, and never waits for the store or the scheduler. Work
 * that may wait for either runs on a second thread. {@link ClientThrottle} holds client requests
 * from the moment that the lease lapses, so nothing depends on how soon this thread runs.
 */
public final class LeaseWatch implements Runnable {
  private static final Logger LOG = LoggerFactory.getLogger(LeaseWatch.class);
  private static final long PERIOD_MILLIS = 50;
  private static final long RETRY_MILLIS = 1000;
  private static final long REMIND_NANOS = TimeUnit.SECONDS.toNanos(60);

  private final Site site;
  private final Gate gate;
  private final RoleChanges roles;
  private final Lease lease;
  private final PromiseRequests requests;
  private final StandbyPositions standbys;
  private FailoverTerms terms;

  /** A lapse closes the site only once a whole lease has passed since this reading of the clock. */
  private long graceFrom;

  private long remindAt;
  private Thread worker;

  public LeaseWatch(
      Site site,
      Gate gate,
      RoleChanges roles,
      Lease lease,
      PromiseRequests requests,
      StandbyPositions standbys) {
    this.standbys = standbys;
    this.site = site;
    this.gate = gate;
    this.roles = roles;
    this.lease = lease;
    this.requests = requests;
  }

  public void start() {
    Thread thread = new Thread(this, "mqtwin-lease");
    thread.setDaemon(true);
    thread.start();
  }

  @Override
  public void run() {
    try {
      while (!site.isStopping()) {
        try {
          check();
        } catch (Exception failure) {
          LOG.warn("mqtwin: could not check the lease: {}", failure.toString());
        }
        Thread.sleep(PERIOD_MILLIS);
      }
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
    }
  }

  private void check() throws Exception {
    requests.follow();
    standbys.follow();
    FailoverTerms now = site.recorder().terms();
    // A slow opening may outlast the lease, and new terms start without a renewal.
    if (!gate.isServing() || needsOtherRenewals(now)) {
      graceFrom = lease.now();
    }
    terms = now;
    Role role = site.recorder().role();
    if (role == Role.PRIMARY && lease.isSuperseded()) {
      fence(now.epoch);
    } else if (gate.isServing()) {
      long graceNanos = TimeUnit.MILLISECONDS.toNanos(now.leaseMillis);
      if (role == Role.PRIMARY && lease.hasLapsed() && lease.now() - graceFrom > graceNanos) {
        closeAndRestart();
      }
    } else if (role == Role.PRIMARY && gate.shouldTryAgain()) {
      inBackground(this::restart);
    } else if (role == Role.PRIMARY && !gate.hasOpened() && lease.isVouchedFor()) {
      inBackground(() -> roles.openIfVouchedFor(now.epoch));
    } else if (role.takesClientWork() && !gate.hasOpened()) {
      remind(role);
    }
  }

  private boolean needsOtherRenewals(FailoverTerms now) {
    return terms == null
        || terms.epoch != now.epoch
        || terms.leaseMillis != now.leaseMillis
        || !Objects.equals(terms.needed, now.needed);
  }

  private void fence(long epoch) throws InterruptedException {
    if (gate.isServing()) {
      gate.dropClients();
    }
    inBackground(
        () -> {
          LOG.warn("mqtwin: site {} is fenced, as another site knows of a later epoch", site.name);
          roles.fence(epoch, true);
          return null;
        });
  }

  private void closeAndRestart() throws InterruptedException {
    gate.dropClients();
    LOG.error(
        "mqtwin: the lease of site {} has lapsed, as neither Kafka nor all standbys answer; it"
            + " restarts closed",
        site.name);
    worker = null; // a worker that is still pausing must not delay the restart
    inBackground(this::restart);
  }

  private Void restart() throws Exception {
    try {
      gate.close();
    } finally {
      site.stopBroker(true);
    }
    return null;
  }

  private void remind(Role role) {
    if (lease.now() < remindAt) {
      return;
    }
    remindAt = lease.now() + REMIND_NANOS;
    if (role == Role.PRIMARY) {
      LOG.warn(
          "mqtwin: site {} is closed to clients until Kafka or every standby shows that it was not"
              + " replaced. If you are sure that no other site was promoted, run `mqtwin open {}"
              + " --alone`",
          site.name,
          site.name);
    } else {
      LOG.warn(
          "mqtwin: site {} is closed to clients, as its store is blank and another site may be"
              + " serving. Run `mqtwin enable` to give it a role, or `mqtwin open {} --alone` to"
              + " open it as an ordinary broker while no primary serves",
          site.name,
          site.name);
    }
  }

  /** Drops the task if another is running. A later check asks again if it is still needed. */
  private void inBackground(Callable<?> task) {
    if (worker != null && worker.isAlive()) {
      return;
    }
    Runnable attempt =
        () -> {
          try {
            task.call();
          } catch (Exception failure) {
            LOG.error("mqtwin: site {} stays closed: {}", site.name, FailureText.describe(failure));
            pause(RETRY_MILLIS * 5);
          }
          pause(RETRY_MILLIS);
        };
    worker = new Thread(attempt, "mqtwin-lease-work");
    worker.setDaemon(true);
    worker.start();
  }

  private static void pause(long millis) {
    try {
      Thread.sleep(millis);
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
    }
  }
}

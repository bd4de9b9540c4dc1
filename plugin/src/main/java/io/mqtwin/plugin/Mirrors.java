package io.mqtwin.plugin;

import java.io.IOException;
import java.util.Base64;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;
import java.util.Timer;
import java.util.TimerTask;
import java.util.TreeMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * What a broker holds outside its message store: scheduled messages and policies. A primary keeps
 * notes of them in replicated queues, and a site that was a standby takes them over as it opens.
 *
 * <p>Inherited policies stay in force over restarts, until the site's own XML changes.
 */
final class Mirrors {
  private static final Logger LOG = LoggerFactory.getLogger(Mirrors.class);
  private static final long NOTE = 1;
  private static final long COMPARE_MILLIS = 1000;

  final Policies policies;

  /** The policies that this site's XML sets. */
  final Map<String, String> own;

  private final Site site;
  private final JobStore jobStore;
  private final JobMirror jobs;
  private final Timer timer = new Timer("mqtwin-policies", true);
  private Map<String, String> inherited;
  private Map<String, String> noted;
  private boolean following;
  private boolean prepared;

  /** {@code jobStore} is null if the broker stores no scheduled messages. */
  Mirrors(Site site, Policies policies, JobStore jobStore) throws ReflectiveOperationException {
    this.site = site;
    this.policies = policies;
    this.jobStore = jobStore;
    own = policies.configured();
    jobs = jobStore == null ? null : new JobMirror(site, jobStore);
    TimerTask compare =
        new TimerTask() {
          @Override
          public void run() {
            try {
              notePolicies(); // no hook tells of a change to them
            } catch (IOException | RuntimeException failure) {
              LOG.warn("mqtwin: could not record the broker's policies: {}", failure.toString());
            }
          }
        };
    timer.schedule(compare, COMPARE_MILLIS, COMPARE_MILLIS);
  }

  synchronized void beforeOpen() throws IOException {
    if (prepared) {
      return;
    }
    prepared = true;
    State state = site.recorder().state();
    if (jobs != null) {
      prepareJobs(state);
    } else if (site.store.count(Destinations.SCHEDULED) > 0) {
      LOG.error("mqtwin: scheduled messages wait for schedulerSupport=\"true\" on this site");
    }
    if (state.has(State.INHERIT_POLICIES) || state.text(State.OVERRIDDEN_XML).equals(ownHash())) {
      inheritPolicies();
    }
  }

  /** Once the scheduler runs, a job that waits for space can hold its store for any time. */
  private void prepareJobs(State state) throws IOException {
    jobStore.openScheduler();
    if (state.has(State.INHERIT)) {
      jobs.inherit(site.recorder().scope());
      site.remember(current -> current.without(State.INHERIT));
    }
    jobs.renameNamesakes();
    if (state.role == Role.PRIMARY) {
      jobs.follow(site.recorder().scope());
    }
  }

  synchronized void afterOpen() throws IOException {
    if (jobStore != null) {
      jobStore.watchFirings();
    }
    if (inherited != null) {
      policies.adjust(inherited);
    }
    State before = site.recorder().state();
    if (before.has(State.INHERIT_POLICIES) || before.has(State.OVERRIDDEN_XML)) {
      site.remember(
          state -> {
            State next = state.without(State.INHERIT_POLICIES).without(State.OVERRIDDEN_XML);
            return inherited == null ? next : next.with(State.OVERRIDDEN_XML, ownHash());
          });
    }
    if (before.role == Role.UNASSIGNED) {
      release();
    } else {
      following = true;
      notePolicies();
    }
  }

  /** Returns false if the broker's scheduler keeps its jobs in memory, or it has none. */
  boolean stopFiring() throws Exception {
    if (jobStore != null) {
      jobStore.stopFiring();
    }
    return jobStore != null;
  }

  /** Brings the notes up to date, and keeps them so. Call before a seed begins. */
  synchronized void follow(Scope scope) throws IOException {
    following = true;
    noted = null;
    notePolicies();
    if (jobs != null) {
      jobs.follow(scope);
    }
  }

  /** Leaves nothing of the plugin in the store of an open, unassigned site, but work in doubt. */
  synchronized void release() throws IOException {
    following = false;
    if (jobs != null) {
      jobs.stopFollowing();
    }
    Set<String> owed = new HashSet<>();
    if (site.store.count(Destinations.PREPARED) > 0) {
      owed.add(Destinations.PREPARED);
    }
    if (jobs == null && site.store.count(Destinations.SCHEDULED) > 0) {
      owed.addAll(Set.of(Destinations.SCHEDULED, Destinations.STATE));
    }
    for (String name : site.store.destinations()) {
      if (Destinations.isReserved(name) && !owed.contains(name)) {
        site.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
  }

  synchronized void notePolicies() throws IOException {
    if (!following || !site.recorder().role().takesClientWork()) {
      return;
    }
    try {
      Map<String, String> inForce = policies.inForce();
      noted = noted == null ? readNote() : noted;
      if (!inForce.equals(noted)) {
        site.putNote(Destinations.POLICIES, NOTE, new AvroWriter(1024).map(inForce).toBytes());
        noted = inForce;
      }
    } catch (ReflectiveOperationException failure) {
      throw new IOException("cannot read the broker's policies", failure);
    }
  }

  long scheduledMessages() throws IOException {
    return jobStore == null ? 0 : jobStore.jobs().size();
  }

  void stop() {
    timer.cancel();
  }

  private void inheritPolicies() throws IOException {
    Map<String, String> theirs = readNote();
    try {
      if (theirs != null) {
        if (!Policies.withoutAdjustments(theirs).equals(own)) {
          policies.configure(theirs);
        }
        inherited = theirs;
        LOG.info("mqtwin: site {} uses the policies of the primary before it", site.name);
      }
    } catch (ReflectiveOperationException | RuntimeException failure) {
      LOG.error(
          "mqtwin: site {} cannot make the inherited policies, and keeps its own",
          site.name,
          failure);
    }
  }

  private Map<String, String> readNote() throws IOException {
    byte[] content = Notes.read(site.store, Destinations.POLICIES, NOTE);
    return content == null ? null : new TreeMap<>(new AvroReader(content, 0).map());
  }

  private String ownHash() {
    byte[] hash = Frame.sha256(new AvroWriter(1024).map(own).toBytes(), 0);
    return Base64.getEncoder().encodeToString(hash);
  }
}

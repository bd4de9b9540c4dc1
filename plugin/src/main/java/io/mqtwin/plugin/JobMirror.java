package io.mqtwin.plugin;

import io.mqtwin.plugin.JobStore.Job;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.activemq.command.Message;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps the scheduler's own store and the {@link JobNotes} equal.
 *
 * <p>A new job and a firing reach the notes first, in the commit that they belong to, and the
 * scheduler's store afterwards. A cancellation goes the other way, before its client is answered. A
 * crash between the two is mended when the site next opens. On a standby only the notes change, and
 * they replace the scheduler's jobs at promotion.
 */
final class JobMirror {
  private static final Logger LOG = LoggerFactory.getLogger(JobMirror.class);

  final JobNotes notes;
  private final Site site;
  private final JobStore jobs;

  /** Jobs that have a note, and are on their way into the scheduler's store. */
  private final Set<String> arriving = ConcurrentHashMap.newKeySet();

  /** Jobs whose notes show a firing that the scheduler's store does not yet show. */
  private final Set<String> firing = ConcurrentHashMap.newKeySet();

  /** Those of them that had no note when they should have been given one. */
  private final Set<String> passedOver = ConcurrentHashMap.newKeySet();

  /** Null while no job is replicated. */
  private volatile Scope scope;

  /** {@code jobs} is null if the broker stores no scheduled messages. */
  JobMirror(Site site, JobStore jobs) {
    this.site = site;
    this.jobs = jobs;
    notes = new JobNotes(site);
  }

  /** Call before the scheduler starts. */
  void open() throws IOException {
    if (jobs == null) {
      if (site.store.count(Destinations.SCHEDULED) > 0) {
        LOG.error("mqtwin: scheduled messages wait for schedulerSupport=\"true\" on this site");
      }
      return;
    }
    State state = site.recorder().state();
    if (state.has(State.INHERIT)) {
      inherit(site.recorder().scope());
      site.remember(current -> current.without(State.INHERIT));
    }
    heedReminders();
    renameNamesakes();
    if (state.role == Role.PRIMARY) {
      follow(site.recorder().scope());
    }
  }

  /** Makes the notes equal to the jobs of a scope, and keeps them so. Null ends that. */
  void follow(Scope newScope) throws IOException {
    if (jobs != null) {
      synchronized (jobs) {
        scope = newScope;
        noteAll();
      }
    }
  }

  boolean hasScheduler() {
    return jobs != null;
  }

  long count() throws IOException {
    return jobs == null ? 0 : jobs.jobs().size();
  }

  /** The jobs of a prepared transaction, with their delays counted from now. */
  List<Job> fromNow(List<Job> prepared) throws IOException {
    List<Job> timed = new ArrayList<>();
    for (Job job : prepared) {
      timed.add(jobs == null ? job : jobs.fromNow(job));
    }
    return timed;
  }

  /** A job that belongs to no transaction. */
  void schedule(Job job) throws IOException {
    if (isReplicated(job)) {
      commit(List.of(), List.of(job), () -> {});
    } else {
      arrive(job, false);
    }
  }

  /** Commits operations and new jobs together. {@code committed} runs before any can fire. */
  void commit(List<Operation> operations, List<Job> added, Runnable committed) throws IOException {
    List<Operation> all = new ArrayList<>(operations);
    List<Commit.Task> arrivals = new ArrayList<>();
    try {
      for (Job job : added) {
        arriving.add(job.id);
        boolean isNoted = jobs == null || isReplicated(job);
        long reminder =
            isNoted ? notes.writeAhead(all, job.id, job) : notes.writeAheadLocally(all, job);
        arrivals.add(
            () -> {
              arrive(job, isNoted);
              notes.forget(reminder);
            });
      }
      if (!all.isEmpty()) {
        site.committer().commit(all);
      }
      committed.run();
      if (jobs != null) {
        complete(arrivals);
      }
    } finally {
      added.forEach(job -> arriving.remove(job.id));
    }
  }

  /** The commit stands whatever happens here, and the next start does what is left. */
  private void complete(List<Commit.Task> arrivals) {
    try {
      for (Commit.Task arrival : arrivals) {
        arrival.run();
      }
    } catch (IOException | RuntimeException failure) {
      if (!site.isStopping() && site.started().role().takesClientWork()) {
        site.fail(failure);
      }
    }
  }

  private void arrive(Job job, boolean isNoted) throws IOException {
    synchronized (jobs) {
      jobs.add(job);
      arriving.remove(job.id);
      if (isReplicated(job) != isNoted) { // the scope has changed meanwhile
        note(job);
      }
    }
  }

  /** Returns the note of a job that is about to fire, or null. End with {@link #endFiring}. */
  Job beginFiring(String id) throws IOException {
    firing.add(id);
    return scope == null ? null : notes.read(id);
  }

  /** Moves or ends a job in the scheduler's store, and sees that its note says the same. */
  void advance(String id, long next, JobStore.Advance advance) throws IOException {
    synchronized (jobs) {
      advance.to(next);
      Job noted = scope == null ? null : notes.read(id);
      if (noted != null && next == JobStore.ENDED) {
        notes.remove(Notes.numberFor(id));
      } else if (noted != null && noted.next != next) {
        notes.put(noted.movedTo(next));
      }
    }
  }

  void endFiring(String id) throws IOException {
    synchronized (jobs) {
      firing.remove(id);
      if (passedOver.remove(id) && passedOver.isEmpty()) {
        noteAll();
      }
    }
  }

  void cancelled(String id) throws IOException {
    if (scope != null) {
      notes.remove(Notes.numberFor(id));
    }
  }

  /** Call holding the monitor of the scheduler's store. */
  void noteAll() throws IOException {
    if (scope == null) {
      return;
    }
    List<Long> noted = notes.numbers();
    Set<Long> live = new HashSet<>();
    arriving.forEach(id -> live.add(Notes.numberFor(id)));
    for (Job job : jobs.jobs()) {
      live.add(Notes.numberFor(job.id));
      Job note = notes.read(job.id);
      boolean isStale = (note == null || note.next != job.next) && !firing.contains(job.id);
      if (isStale || (note != null && !isReplicated(note))) {
        note(job);
      } else if (note == null && isReplicated(job)) {
        passedOver.add(job.id);
      }
    }
    noted.removeAll(live);
    notes.removeAll(noted);
  }

  private void note(Job job) throws IOException {
    if (isReplicated(job)) {
      notes.put(job);
    } else {
      notes.remove(Notes.numberFor(job.id));
    }
  }

  private void inherit(Scope replicated) throws IOException {
    for (Job job : jobs.jobs()) {
      if (covers(replicated, job)) {
        jobs.remove(job);
      }
    }
    for (long number : notes.numbers()) {
      jobs.add(notes.read(number));
    }
  }

  private void heedReminders() throws IOException {
    List<JobNotes.Reminder> reminders = notes.reminders();
    if (reminders.isEmpty()) {
      return;
    }
    Map<String, Job> wanted = new LinkedHashMap<>();
    reminders.forEach(reminder -> wanted.put(reminder.id, reminder.job));
    for (Job job : jobs.jobs()) {
      if (wanted.containsKey(job.id)) {
        jobs.remove(job);
      }
    }
    for (Job job : wanted.values()) {
      if (job != null) {
        jobs.add(job);
      }
    }
    for (JobNotes.Reminder reminder : reminders) {
      notes.forget(reminder.number);
    }
    site.committer().settle();
  }

  /** A stock broker can give two jobs one id, and they would share a note. */
  private void renameNamesakes() throws IOException {
    Map<String, Job> byId = new HashMap<>();
    List<Job> all = jobs.jobs();
    Set<String> taken = all.stream().map(job -> job.id).collect(Collectors.toSet());
    for (Job job : all) {
      Job earlier = byId.put(job.id, job); // of two at one time, a remove takes the earlier
      if (earlier != null) {
        // The same name each time, so that a crash before the remove leaves no second copy.
        byte[] identity =
            new AvroWriter(1024).number(earlier.start).bytes(earlier.payload.read()).toBytes();
        earlier.id = job.id + ":" + UUID.nameUUIDFromBytes(identity);
        if (!taken.contains(earlier.id)) {
          jobs.add(earlier);
        }
        earlier.id = job.id;
        jobs.remove(earlier);
      }
    }
  }

  private boolean isReplicated(Job job) throws IOException {
    Scope current = scope;
    return current != null && covers(current, job);
  }

  private static boolean covers(Scope scope, Job job) throws IOException {
    return scope.covers(OpenWire.unmarshal(job.payload.read(), Message.class).getDestination());
  }
}

package io.mqtwin.plugin.scheduler;

import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.site.Commit;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.SchedulerStore;
import io.mqtwin.plugin.store.SchedulerStore.Schedule;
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
 * Keeps the scheduler's own store and the {@link ScheduleRecords} equal.
 *
 * <p>A new job and a firing reach the notes first, in the commit that they belong to, and the
 * scheduler's store afterwards. A cancellation goes the other way, before its client is answered. A
 * crash between the two is mended when the site next opens. On a standby only the notes change, and
 * they replace the scheduler's jobs at promotion.
 */
public final class SchedulerMirror {
  private static final Logger LOG = LoggerFactory.getLogger(SchedulerMirror.class);

  public final ScheduleRecords notes;
  private final Site site;
  private final SchedulerStore jobs;

  /** Jobs that have a note, and are on their way into the scheduler's store. */
  private final Set<String> arriving = ConcurrentHashMap.newKeySet();

  /** Jobs whose notes show a firing that the scheduler's store does not yet show. */
  private final Set<String> firing = ConcurrentHashMap.newKeySet();

  /** Those of them that had no note when they should have been given one. */
  private final Set<String> passedOver = ConcurrentHashMap.newKeySet();

  /** Null while no job is replicated. */
  private volatile Scope scope;

  /** {@code jobs} is null if the broker stores no scheduled messages. */
  public SchedulerMirror(Site site, SchedulerStore jobs) {
    this.site = site;
    this.jobs = jobs;
    notes = new ScheduleRecords(site);
  }

  /** Call before the scheduler starts. */
  public void open() throws IOException {
    if (jobs == null) {
      if (site.store.count(Destinations.SCHEDULED) > 0) {
        LOG.error("mqtwin: scheduled messages wait for schedulerSupport=\"true\" on this site");
      }
      return;
    }
    SiteState state = site.recorder().state();
    if (state.has(SiteState.INHERIT)) {
      inherit(site.recorder().scope());
      site.remember(current -> current.without(SiteState.INHERIT));
    }
    heedReminders();
    renameNamesakes();
    if (state.role == Role.PRIMARY) {
      follow(site.recorder().scope());
    }
  }

  /** Makes the notes equal to the jobs of a scope, and keeps them so. Null ends that. */
  public void follow(Scope newScope) throws IOException {
    if (jobs != null) {
      synchronized (jobs) {
        scope = newScope;
        noteAll();
      }
    }
  }

  public boolean hasScheduler() {
    return jobs != null;
  }

  public long count() throws IOException {
    return jobs == null ? 0 : jobs.jobs().size();
  }

  /** The jobs of a prepared transaction, with their delays counted from now. */
  public List<Schedule> fromNow(List<Schedule> prepared) throws IOException {
    List<Schedule> timed = new ArrayList<>();
    for (Schedule job : prepared) {
      timed.add(jobs == null ? job : jobs.fromNow(job));
    }
    return timed;
  }

  /** A job that belongs to no transaction. */
  public void schedule(Schedule job) throws IOException {
    if (isReplicated(job)) {
      commit(List.of(), List.of(job), () -> {});
    } else {
      arrive(job, false);
    }
  }

  /** Commits operations and new jobs together. {@code committed} runs before any can fire. */
  public void commit(List<Operation> operations, List<Schedule> added, Runnable committed)
      throws IOException {
    List<Operation> all = new ArrayList<>(operations);
    List<Commit.Task> arrivals = new ArrayList<>();
    try {
      for (Schedule job : added) {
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

  private void arrive(Schedule job, boolean isNoted) throws IOException {
    synchronized (jobs) {
      jobs.add(job);
      arriving.remove(job.id);
      if (isReplicated(job) != isNoted) { // the scope has changed meanwhile
        note(job);
      }
    }
  }

  /** Returns the note of a job that is about to fire, or null. End with {@link #endFiring}. */
  public Schedule beginFiring(String id) throws IOException {
    firing.add(id);
    return scope == null ? null : notes.read(id);
  }

  /** Moves or ends a job in the scheduler's store, and sees that its note says the same. */
  public void advance(String id, long next, SchedulerStore.Advance advance) throws IOException {
    synchronized (jobs) {
      advance.to(next);
      Schedule noted = scope == null ? null : notes.read(id);
      if (noted != null && next == SchedulerStore.ENDED) {
        notes.remove(InternalRecords.numberFor(id));
      } else if (noted != null && noted.next != next) {
        notes.put(noted.movedTo(next));
      }
    }
  }

  public void endFiring(String id) throws IOException {
    synchronized (jobs) {
      firing.remove(id);
      if (passedOver.remove(id) && passedOver.isEmpty()) {
        noteAll();
      }
    }
  }

  public void cancelled(String id) throws IOException {
    if (scope != null) {
      notes.remove(InternalRecords.numberFor(id));
    }
  }

  /** Call holding the monitor of the scheduler's store. */
  public void noteAll() throws IOException {
    if (scope == null) {
      return;
    }
    List<Long> noted = notes.numbers();
    Set<Long> live = new HashSet<>();
    arriving.forEach(id -> live.add(InternalRecords.numberFor(id)));
    for (Schedule job : jobs.jobs()) {
      live.add(InternalRecords.numberFor(job.id));
      Schedule note = notes.read(job.id);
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

  private void note(Schedule job) throws IOException {
    if (isReplicated(job)) {
      notes.put(job);
    } else {
      notes.remove(InternalRecords.numberFor(job.id));
    }
  }

  private void inherit(Scope replicated) throws IOException {
    for (Schedule job : jobs.jobs()) {
      if (covers(replicated, job)) {
        jobs.remove(job);
      }
    }
    for (long number : notes.numbers()) {
      jobs.add(notes.read(number));
    }
  }

  private void heedReminders() throws IOException {
    List<ScheduleRecords.Reminder> reminders = notes.reminders();
    if (reminders.isEmpty()) {
      return;
    }
    Map<String, Schedule> wanted = new LinkedHashMap<>();
    reminders.forEach(reminder -> wanted.put(reminder.id, reminder.job));
    for (Schedule job : jobs.jobs()) {
      if (wanted.containsKey(job.id)) {
        jobs.remove(job);
      }
    }
    for (Schedule job : wanted.values()) {
      if (job != null) {
        jobs.add(job);
      }
    }
    for (ScheduleRecords.Reminder reminder : reminders) {
      notes.forget(reminder.number);
    }
    site.committer().settle();
  }

  /** A stock broker can give two jobs one id, and they would share a note. */
  private void renameNamesakes() throws IOException {
    Map<String, Schedule> byId = new HashMap<>();
    List<Schedule> all = jobs.jobs();
    Set<String> taken = all.stream().map(job -> job.id).collect(Collectors.toSet());
    for (Schedule job : all) {
      Schedule earlier = byId.put(job.id, job); // of two at one time, a remove takes the earlier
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

  private boolean isReplicated(Schedule job) throws IOException {
    Scope current = scope;
    return current != null && covers(current, job);
  }

  private static boolean covers(Scope scope, Schedule job) throws IOException {
    return scope.covers(OpenWire.unmarshal(job.payload.read(), Message.class).getDestination());
  }
}

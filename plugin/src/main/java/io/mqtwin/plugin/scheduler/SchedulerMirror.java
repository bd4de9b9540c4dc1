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
import java.util.LinkedHashSet;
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
 * Keeps the store of ActiveMQ's scheduler and the replicated {@link ScheduleRecords} equal. The two
 * stores cannot share a commit, so the order of the writes decides what a crash leaves.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>A new scheduled message and a firing change the records first, in the commit that they
 *       belong to and together with a reminder. The scheduler's store follows. After a crash
 *       between the two, {@link #open} applies the reminders.
 *   <li>A cancellation changes the scheduler's store first and the records second, both before its
 *       client is answered. After a crash between the two, {@link #open} on a primary removes the
 *       leftover record.
 *   <li>On a standby only the records change. At promotion they replace every scheduled message in
 *       the scheduler's store whose destination is replicated.
 *   <li>A master and its slave may each have a scheduler's store of their own, as they do on JDBC.
 *       A broker that takes over from the other one first makes its own equal to the records.
 *   <li>The two stores are compared only under the monitor of the scheduler's store.
 * </ul>
 *
 * <p>The class errs toward keeping a scheduled message. A commit stands even if the scheduler's
 * store then fails; the broker restarts and repairs that store. A failover in the middle of a
 * cancellation leaves the message scheduled.
 */
public final class SchedulerMirror {
  private static final Logger LOG = LoggerFactory.getLogger(SchedulerMirror.class);

  public final ScheduleRecords records;
  private final Site site;
  private final SchedulerStore schedulerStore;

  /**
   * The ids of new scheduled messages that are being committed and are not yet in the scheduler's
   * store. Their records must not be removed as orphans.
   */
  private final Set<String> arriving = ConcurrentHashMap.newKeySet();

  /**
   * The ids of scheduled messages that are firing, so their records may be ahead of the scheduler's
   * store.
   */
  private final Set<String> firing = ConcurrentHashMap.newKeySet();

  /** The ids in {@link #firing} that lack a record, which they get when the firings end. */
  private final Set<String> awaitingRecord = ConcurrentHashMap.newKeySet();

  /** The replicated destinations; null while no scheduled message is replicated. */
  private volatile Scope scope;

  /**
   * {@code schedulerStore} is null if the broker has no scheduler, or one that works in memory
   * only.
   */
  public SchedulerMirror(Site site, SchedulerStore schedulerStore) {
    this.site = site;
    this.schedulerStore = schedulerStore;
    records = new ScheduleRecords(site);
  }

  /**
   * Repairs the scheduler's store after a promotion or a crash. Call before the scheduler starts.
   */
  public void open() throws IOException {
    if (schedulerStore == null) {
      if (site.store.count(Destinations.SCHEDULED) > 0) {
        LOG.error("mqtwin: scheduled messages wait for schedulerSupport=\"true\" on this site");
      }
      return;
    }
    SiteState state = site.recorder().state();
    if (state.has(SiteState.INHERIT_SCHEDULES)) {
      LOG.debug("mqtwin: site {} takes over the group's scheduled messages", site.name);
      replaceWithRecords(site.recorder().scope());
      lastUse().takeOver(site.recorder().scope());
      site.updateState(current -> current.without(SiteState.INHERIT_SCHEDULES));
    } else if (!lastUse().wasHere()) {
      renameDuplicateIds(); // or one of the two would pass for an outdated copy of the other
      catchUpWithRecords(state.role == Role.PRIMARY);
    }
    applyReminders();
    renameDuplicateIds();
    if (state.role == Role.PRIMARY) {
      follow(site.recorder().scope());
    }
  }

  /**
   * Gives a record to each scheduled message whose destination is in {@code newScope}, and keeps
   * the records up to date from now on. A null scope stops the updates.
   */
  public void follow(Scope newScope) throws IOException {
    if (schedulerStore != null) {
      synchronized (schedulerStore) {
        scope = newScope;
        updateAllRecords();
        if (newScope == null) {
          lastUse().leave();
        } else {
          lastUse().takeOver(newScope);
        }
      }
    }
  }

  private SchedulerUse lastUse() throws IOException {
    return new SchedulerUse(site, schedulerStore.identity());
  }

  public boolean hasScheduler() {
    return schedulerStore != null;
  }

  /** The number of scheduled messages in the scheduler's store, replicated or not. */
  public long count() throws IOException {
    return schedulerStore == null ? 0 : schedulerStore.schedules().size();
  }

  /**
   * Recomputes the due times of a prepared transaction's scheduled messages, because their delays
   * count from its commit.
   */
  public List<Schedule> fromNow(List<Schedule> prepared) throws IOException {
    List<Schedule> timed = new ArrayList<>();
    for (Schedule schedule : prepared) {
      timed.add(schedulerStore == null ? schedule : schedulerStore.fromNow(schedule));
    }
    return timed;
  }

  /** Stores a scheduled message that was sent outside a transaction. */
  public void schedule(Schedule schedule) throws IOException {
    if (isReplicated(schedule)) {
      commit(List.of(), List.of(schedule), () -> {});
    } else {
      addToScheduler(schedule, false);
    }
  }

  /**
   * Commits store operations and new scheduled messages atomically, and then hands those messages
   * to the scheduler. {@code committed} runs between the two, so before any of them can fire.
   */
  public void commit(List<Operation> operations, List<Schedule> added, Runnable committed)
      throws IOException {
    List<Operation> all = new ArrayList<>(operations);
    List<Commit.Task> arrivals = new ArrayList<>();
    try {
      for (Schedule schedule : added) {
        arriving.add(schedule.id);
        boolean hasRecord = schedulerStore == null || isReplicated(schedule);
        long reminder =
            hasRecord
                ? records.writeAhead(all, schedule.id, schedule)
                : records.writeAheadLocally(all, schedule);
        arrivals.add(
            () -> {
              addToScheduler(schedule, hasRecord);
              records.removeReminder(reminder);
            });
      }
      if (!all.isEmpty()) {
        site.committer().commit(all);
      }
      committed.run();
      if (schedulerStore != null) {
        completeArrivals(arrivals);
      }
    } finally {
      added.forEach(schedule -> arriving.remove(schedule.id));
    }
  }

  /**
   * Throws nothing, because the commit is already durable. A failure restarts a serving broker, and
   * the next opening applies the reminders that are left.
   */
  private void completeArrivals(List<Commit.Task> arrivals) {
    try {
      for (Commit.Task arrival : arrivals) {
        arrival.run();
      }
    } catch (IOException | RuntimeException failure) {
      if (!site.isStopping() && site.startedRecorder().role().takesClientWork()) {
        site.fail(failure);
      }
    }
  }

  private void addToScheduler(Schedule schedule, boolean hasRecord) throws IOException {
    synchronized (schedulerStore) {
      schedulerStore.add(schedule);
      arriving.remove(schedule.id);
      if (isReplicated(schedule) != hasRecord) { // the scope changed meanwhile
        updateRecord(schedule);
      }
    }
  }

  /**
   * Marks a scheduled message as firing until {@link #endFiring}, and returns its record, or null
   * if it is not replicated.
   */
  public Schedule beginFiring(String id) throws IOException {
    firing.add(id);
    return scope == null ? null : records.read(id);
  }

  /**
   * Moves a scheduled message to its next due time in the scheduler's store, or ends it there, and
   * corrects its record if that differs.
   */
  public void advance(String id, long next, SchedulerStore.Advance advance) throws IOException {
    synchronized (schedulerStore) {
      advance.to(next);
      Schedule recorded = scope == null ? null : records.read(id);
      if (recorded != null && next == SchedulerStore.ENDED) {
        records.remove(InternalRecords.numberFor(id));
      } else if (recorded != null && recorded.nextMillis != next) {
        records.put(recorded.movedTo(next));
      }
    }
  }

  public void endFiring(String id) throws IOException {
    synchronized (schedulerStore) {
      firing.remove(id);
      if (awaitingRecord.remove(id) && awaitingRecord.isEmpty()) {
        updateAllRecords();
      }
    }
  }

  /** Call after the scheduler's store has removed a cancelled message. */
  public void cancelled(String id) throws IOException {
    if (scope != null) {
      records.remove(InternalRecords.numberFor(id));
    }
  }

  /**
   * Makes the records equal to the scheduler's store, except for messages that are arriving or
   * firing. The caller must hold the monitor of that store.
   */
  public void updateAllRecords() throws IOException {
    if (scope == null) {
      return;
    }
    List<Long> orphans = records.numbers();
    Set<Long> live = new HashSet<>();
    arriving.forEach(id -> live.add(InternalRecords.numberFor(id)));
    for (Schedule schedule : schedulerStore.schedules()) {
      live.add(InternalRecords.numberFor(schedule.id));
      Schedule record = records.read(schedule.id);
      boolean isStale =
          (record == null || record.nextMillis != schedule.nextMillis)
              && !firing.contains(schedule.id);
      if (isStale || (record != null && !isReplicated(record))) {
        updateRecord(schedule);
      } else if (record == null && isReplicated(schedule)) {
        awaitingRecord.add(schedule.id);
      }
    }
    orphans.removeAll(live);
    records.removeAll(orphans);
  }

  private void updateRecord(Schedule schedule) throws IOException {
    if (isReplicated(schedule)) {
      records.put(schedule);
    } else {
      records.remove(InternalRecords.numberFor(schedule.id));
    }
  }

  /**
   * After a promotion: replaces this site's scheduled messages for replicated destinations with the
   * old primary's.
   */
  private void replaceWithRecords(Scope replicated) throws IOException {
    for (Schedule schedule : schedulerStore.schedules()) {
      if (covers(replicated, schedule)) {
        schedulerStore.remove(schedule);
      }
    }
    for (long number : records.numbers()) {
      schedulerStore.add(records.read(number));
    }
  }

  /**
   * After the site's other broker has served. A scheduled message that had a record and now has
   * none has fired there, or was cancelled. One that is from after the site left its group was
   * scheduled here without the plugin, and stays.
   */
  private void catchUpWithRecords(boolean isPrimary) throws IOException {
    SchedulerUse use = lastUse();
    Scope recorded = use.scopeHere();
    if (!isPrimary && recorded == null) {
      return;
    }
    LOG.debug("mqtwin: this broker takes over the scheduled messages of site {}", site.name);
    Set<Long> missing = new LinkedHashSet<>(records.numbers());
    for (Schedule schedule : schedulerStore.schedules()) {
      Schedule record = records.read(schedule.id);
      boolean hadRecord =
          recorded != null
              && schedule.startMillis <= use.recordedUntilMillis()
              && covers(recorded, schedule);
      if (record != null && record.nextMillis == schedule.nextMillis) {
        missing.remove(InternalRecords.numberFor(schedule.id));
      } else if (record != null || hadRecord) {
        schedulerStore.remove(schedule);
      } else if (isPrimary && covers(site.recorder().scope(), schedule)) {
        records.put(schedule);
      }
    }
    if (isPrimary) {
      use.setScopeHere(site.recorder().scope()); // first, as a crash could leave only some copies
    }
    for (long number : missing) {
      schedulerStore.add(records.read(number));
    }
  }

  /** Makes the changes that were committed, and that a crash kept from the scheduler's store. */
  private void applyReminders() throws IOException {
    List<ScheduleRecords.Reminder> reminders = records.reminders();
    if (reminders.isEmpty()) {
      return;
    }
    LOG.debug("mqtwin: repairing the scheduler's store from {} reminders", reminders.size());
    Map<String, Schedule> wanted = new LinkedHashMap<>();
    reminders.forEach(reminder -> wanted.put(reminder.id, reminder.schedule));
    for (Schedule schedule : schedulerStore.schedules()) {
      if (wanted.containsKey(schedule.id)) {
        schedulerStore.remove(schedule);
      }
    }
    for (Schedule schedule : wanted.values()) {
      if (schedule != null) {
        schedulerStore.add(schedule);
      }
    }
    for (ScheduleRecords.Reminder reminder : reminders) {
      records.removeReminder(reminder.number);
    }
    site.committer().settle();
  }

  /**
   * Gives each scheduled message an id of its own. A broker without the plugin can give two of them
   * the same id, and they would then share one record.
   */
  private void renameDuplicateIds() throws IOException {
    Map<String, Schedule> byId = new HashMap<>();
    List<Schedule> all = schedulerStore.schedules();
    Set<String> taken = all.stream().map(schedule -> schedule.id).collect(Collectors.toSet());
    for (Schedule schedule : all) {
      // Of two with the same id and due time, a remove takes the earlier, so rename that one.
      Schedule earlier = byId.put(schedule.id, schedule);
      if (earlier != null) {
        // The new id is deterministic, so a crash before the remove leaves no second copy.
        byte[] identity =
            new AvroWriter(1024)
                .number(earlier.startMillis)
                .bytes(earlier.payload.read())
                .toBytes();
        earlier.id = schedule.id + ":" + UUID.nameUUIDFromBytes(identity);
        LOG.debug(
            "mqtwin: two scheduled messages have the id {}, so one gets another", schedule.id);
        if (!taken.contains(earlier.id)) {
          schedulerStore.add(earlier);
        }
        earlier.id = schedule.id;
        schedulerStore.remove(earlier);
      }
    }
  }

  private boolean isReplicated(Schedule schedule) throws IOException {
    Scope current = scope;
    return current != null && covers(current, schedule);
  }

  private static boolean covers(Scope scope, Schedule schedule) throws IOException {
    return scope.covers(
        OpenWire.unmarshal(schedule.payload.read(), Message.class).getDestination());
  }
}

package io.mqtwin.plugin.scheduler;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.SchedulerStore.Schedule;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;

/**
 * Stores scheduled messages as internal records in the message store. ActiveMQ's scheduler has a
 * store of its own, which cannot share a commit with messages and is not replicated.
 *
 * <p>There are two kinds of record:
 *
 * <ul>
 *   <li>A scheduled message's record is replicated, and holds the message and its absolute due
 *       time.
 *   <li>A reminder stays on this site. It is committed with each change that the scheduler's store
 *       does not have yet, and removed once that store has the change. A reminder that a crash
 *       leaves tells the next opening what to repair.
 * </ul>
 */
public final class ScheduleRecords {
  private static final int PAGE_RECORDS = 512;

  /** A change to one scheduled message that the scheduler's store may still lack. */
  static final class Reminder {
    final long number;
    final String id;

    /** What the scheduler's store should hold under this id; null if it should hold nothing. */
    final Schedule schedule;

    private Reminder(long number, String id, Schedule schedule) {
      this.number = number;
      this.id = id;
      this.schedule = schedule;
    }
  }

  private final Site site;
  private final AtomicLong lastReminderNumber = new AtomicLong(new SecureRandom().nextLong() >>> 2);

  ScheduleRecords(Site site) {
    this.site = site;
  }

  /** Returns null if the scheduled message has no record. */
  Schedule read(String id) throws IOException {
    return read(InternalRecords.numberFor(id));
  }

  Schedule read(long number) throws IOException {
    byte[] content = InternalRecords.read(site.store, Destinations.SCHEDULED, number);
    return content == null ? null : decode(content);
  }

  /** The record numbers of all replicated scheduled messages, in the order they were stored. */
  List<Long> numbers() throws IOException {
    return numbersIn(Destinations.SCHEDULED);
  }

  void put(Schedule schedule) throws IOException {
    site.putInternalRecord(
        Destinations.SCHEDULED, InternalRecords.numberFor(schedule.id), encode(schedule));
  }

  void remove(long number) throws IOException {
    site.removeInternalRecord(Destinations.SCHEDULED, number);
  }

  /** Removes records in one commit, so that a failover finds all of them gone or none. */
  void removeAll(List<Long> numbers) throws IOException {
    List<Operation> removes = new ArrayList<>();
    numbers.forEach(
        each -> removes.add(new Operation(InternalRecords.remove(Destinations.SCHEDULED, each))));
    if (!removes.isEmpty()) {
      site.committer().commit(removes);
    }
  }

  /**
   * Appends to {@code commit} the operations that replace a scheduled message's record, and a
   * reminder of that change. A null {@code schedule} removes the record.
   *
   * @return the reminder's number, for {@link #removeReminder}
   */
  public long writeAhead(List<Operation> commit, String id, Schedule schedule) throws IOException {
    commit.add(
        new Operation(
            InternalRecords.remove(Destinations.SCHEDULED, InternalRecords.numberFor(id))));
    if (schedule != null) {
      commit.add(new Operation(recordOf(schedule)));
    }
    return addReminder(commit, id, new byte[0]);
  }

  /**
   * Like {@link #writeAhead}, for a scheduled message that is not replicated. Such a message has no
   * record, so the reminder carries the message itself.
   */
  long writeAheadLocally(List<Operation> commit, Schedule schedule) throws IOException {
    return addReminder(commit, schedule.id, encode(schedule));
  }

  /** Does not wait for the disk, because applying a leftover reminder again is harmless. */
  public void removeReminder(long reminder) throws IOException {
    site.committer()
        .commitSoon(
            new Operation(InternalRecords.remove(Destinations.SCHEDULE_REMINDERS, reminder)));
  }

  List<Reminder> reminders() throws IOException {
    List<Reminder> all = new ArrayList<>();
    for (long number : numbersIn(Destinations.SCHEDULE_REMINDERS)) {
      AvroReader in =
          new AvroReader(
              InternalRecords.read(site.store, Destinations.SCHEDULE_REMINDERS, number), 0);
      String id = in.text();
      byte[] localSchedule = in.bytes();
      all.add(
          new Reminder(number, id, localSchedule.length == 0 ? read(id) : decode(localSchedule)));
    }
    return all;
  }

  /** The event that adds a scheduled message's record to the store. */
  public static Event recordOf(Schedule schedule) throws IOException {
    return InternalRecords.add(
        Destinations.SCHEDULED, InternalRecords.numberFor(schedule.id), encode(schedule));
  }

  /** The inverse of {@link #recordOf}. */
  public static Schedule scheduleOf(Event record) throws IOException {
    return decode(InternalRecords.contentOf(record));
  }

  private long addReminder(List<Operation> commit, String id, byte[] localSchedule)
      throws IOException {
    long number = lastReminderNumber.incrementAndGet();
    byte[] content =
        new AvroWriter(localSchedule.length + 128).text(id).bytes(localSchedule).toBytes();
    commit.add(
        new Operation(InternalRecords.add(Destinations.SCHEDULE_REMINDERS, number, content)));
    return number;
  }

  private List<Long> numbersIn(String queue) throws IOException {
    List<Long> numbers = new ArrayList<>();
    List<Store.Pending> page = site.store.page(queue, -1, PAGE_RECORDS);
    while (!page.isEmpty()) {
      page.forEach(record -> numbers.add(InternalRecords.numberOf(record.key)));
      page = site.store.page(queue, page.get(page.size() - 1).order, PAGE_RECORDS);
    }
    return numbers;
  }

  private static byte[] encode(Schedule schedule) throws IOException {
    byte[] payload = schedule.payload.read();
    AvroWriter out =
        new AvroWriter(payload.length + 256).text(schedule.id).number(schedule.startMillis);
    out.text(schedule.cron)
        .number(schedule.delayMillis)
        .number(schedule.periodMillis)
        .number(schedule.repeat)
        .number(schedule.nextMillis);
    return out.bytes(payload).toBytes();
  }

  private static Schedule decode(byte[] content) throws IOException {
    AvroReader in = new AvroReader(content, 0);
    Schedule schedule = new Schedule();
    schedule.id = in.text();
    schedule.startMillis = in.number();
    schedule.cron = in.text();
    schedule.delayMillis = in.number();
    schedule.periodMillis = in.number();
    schedule.repeat = (int) in.number();
    schedule.nextMillis = in.number();
    byte[] payload = in.bytes();
    schedule.payload = () -> payload;
    return schedule;
  }
}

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
 * Scheduled messages as notes in the message store, where they can share a commit with messages.
 *
 * <p>A job's note is replicated, and has its absolute due time. A reminder is local. It is
 * committed with each change that the scheduler's own store has yet to get, and is removed once it
 * has it.
 */
public final class ScheduleRecords {
  private static final int PAGE = 512;

  /** What a start must still do to one job in the scheduler's store. */
  static final class Reminder {
    final long number;
    final String id;

    /** Null if the job has ended. */
    final Schedule job;

    private Reminder(long number, String id, Schedule job) {
      this.number = number;
      this.id = id;
      this.job = job;
    }
  }

  private final Site site;
  private final AtomicLong reminders = new AtomicLong(new SecureRandom().nextLong() >>> 2);

  ScheduleRecords(Site site) {
    this.site = site;
  }

  /** Null if the job has no note. */
  Schedule read(String id) throws IOException {
    return read(InternalRecords.numberFor(id));
  }

  Schedule read(long number) throws IOException {
    byte[] content = InternalRecords.read(site.store, Destinations.SCHEDULED, number);
    return content == null ? null : decode(content);
  }

  /** The numbers of all notes, oldest first. */
  List<Long> numbers() throws IOException {
    return numbersIn(Destinations.SCHEDULED);
  }

  void put(Schedule job) throws IOException {
    site.putNote(Destinations.SCHEDULED, InternalRecords.numberFor(job.id), encode(job));
  }

  void remove(long number) throws IOException {
    site.removeNote(Destinations.SCHEDULED, number);
  }

  /** In one commit, so that a failover finds all of them gone or none. */
  void removeAll(List<Long> numbers) throws IOException {
    List<Operation> removes = new ArrayList<>();
    numbers.forEach(
        each -> removes.add(new Operation(InternalRecords.remove(Destinations.SCHEDULED, each))));
    if (!removes.isEmpty()) {
      site.committer().commit(removes);
    }
  }

  /**
   * Adds to a commit a job's new note, or its end if {@code job} is null. Returns the reminder's
   * number.
   */
  public long writeAhead(List<Operation> commit, String id, Schedule job) throws IOException {
    commit.add(
        new Operation(
            InternalRecords.remove(Destinations.SCHEDULED, InternalRecords.numberFor(id))));
    if (job != null) {
      commit.add(new Operation(noteOf(job)));
    }
    return remind(commit, id, new byte[0]);
  }

  /** For a job that is not replicated, the reminder holds the job itself. */
  long writeAheadLocally(List<Operation> commit, Schedule job) throws IOException {
    return remind(commit, job.id, encode(job));
  }

  /** It does not wait: a reminder that is left is harmless. */
  public void forget(long reminder) throws IOException {
    site.committer()
        .commitSoon(new Operation(InternalRecords.remove(Destinations.JOB_REMINDERS, reminder)));
  }

  List<Reminder> reminders() throws IOException {
    List<Reminder> all = new ArrayList<>();
    for (long number : numbersIn(Destinations.JOB_REMINDERS)) {
      AvroReader in =
          new AvroReader(InternalRecords.read(site.store, Destinations.JOB_REMINDERS, number), 0);
      String id = in.text();
      byte[] own = in.bytes();
      all.add(new Reminder(number, id, own.length == 0 ? read(id) : decode(own)));
    }
    return all;
  }

  public static Event noteOf(Schedule job) throws IOException {
    return InternalRecords.add(
        Destinations.SCHEDULED, InternalRecords.numberFor(job.id), encode(job));
  }

  public static Schedule jobOf(Event note) throws IOException {
    return decode(InternalRecords.contentOf(note));
  }

  private long remind(List<Operation> commit, String id, byte[] job) throws IOException {
    long number = reminders.incrementAndGet();
    byte[] content = new AvroWriter(job.length + 128).text(id).bytes(job).toBytes();
    commit.add(new Operation(InternalRecords.add(Destinations.JOB_REMINDERS, number, content)));
    return number;
  }

  private List<Long> numbersIn(String queue) throws IOException {
    List<Long> numbers = new ArrayList<>();
    List<Store.Pending> page = site.store.page(queue, -1, PAGE);
    while (!page.isEmpty()) {
      page.forEach(note -> numbers.add(InternalRecords.numberOf(note.key)));
      page = site.store.page(queue, page.get(page.size() - 1).order, PAGE);
    }
    return numbers;
  }

  private static byte[] encode(Schedule job) throws IOException {
    byte[] payload = job.payload.read();
    AvroWriter out = new AvroWriter(payload.length + 256).text(job.id).number(job.start);
    out.text(job.cron).number(job.delay).number(job.period).number(job.repeat).number(job.next);
    return out.bytes(payload).toBytes();
  }

  private static Schedule decode(byte[] content) throws IOException {
    AvroReader in = new AvroReader(content, 0);
    Schedule job = new Schedule();
    job.id = in.text();
    job.start = in.number();
    job.cron = in.text();
    job.delay = in.number();
    job.period = in.number();
    job.repeat = (int) in.number();
    job.next = in.number();
    byte[] payload = in.bytes();
    job.payload = () -> payload;
    return job;
  }
}

package org.apache.activemq.store.kahadb.scheduler;

import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.SYNC;
import static java.nio.file.StandardOpenOption.WRITE;

import io.mqtwin.plugin.store.SchedulerStore;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.UUID;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.protobuf.Buffer;
import org.apache.activemq.store.kahadb.JournalCommand;
import org.apache.activemq.store.kahadb.data.KahaAddScheduledJobCommand;
import org.apache.activemq.store.kahadb.data.KahaRemoveScheduledJobCommand;
import org.apache.activemq.store.kahadb.data.KahaRemoveScheduledJobsCommand;
import org.apache.activemq.store.kahadb.data.KahaRescheduleJobCommand;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.util.ByteSequence;

/**
 * KahaDB's scheduler store, on the same files and in the same format, which passes each change to a
 * {@link SchedulerStore.Watcher} so that it can be replicated.
 *
 * <p>The class is in KahaDB's package because the public scheduler can neither report nor set a
 * scheduled message's exact due time.
 */
public final class MqtwinSchedulerStore extends JobSchedulerStoreImpl implements SchedulerStore {
  private static final String SCHEDULER = "JMS";
  private static final long MAX_STOP_MILLIS = 20_000;

  /** Set during {@link #withhold}: collects what the calling thread schedules. */
  private final ThreadLocal<List<Schedule>> withheld = new ThreadLocal<>();

  private volatile Watcher watcher;
  private volatile Thread firingThread;
  private volatile JobSchedulerImpl opened;

  public MqtwinSchedulerStore() {}

  @Override
  public JobScheduler watch(Watcher newWatcher) throws IOException {
    watcher = newWatcher;
    scheduler()
        .addListener(
            (id, message) -> {
              firingThread = Thread.currentThread();
              newWatcher.fire(id, message);
            });
    return scheduler();
  }

  @Override
  public String identity() throws IOException {
    Path file = getDirectory().toPath().resolve("mqtwin.id");
    if (!Files.exists(file) || Files.size(file) == 0) {
      Files.writeString(file, UUID.randomUUID().toString(), CREATE, WRITE, SYNC);
    }
    return Files.readString(file);
  }

  @Override
  public void startFiring() throws Exception {
    scheduler().startDispatching();
  }

  @Override
  public void stopFiring(Runnable abort) throws Exception {
    // The scheduler's thread keeps running after stopDispatching(). stop() waits 3 s at most.
    scheduler().stop();
    abort.run();
    Thread thread = firingThread;
    if (thread != null) {
      thread.join(MAX_STOP_MILLIS);
    }
  }

  @Override
  public Schedule withhold(Scheduling scheduling) throws Exception {
    List<Schedule> caught = new ArrayList<>();
    withheld.set(caught);
    try {
      scheduling.run();
    } finally {
      withheld.remove();
    }
    return caught.get(0);
  }

  @Override
  public Schedule fromNow(Schedule schedule) throws IOException {
    ByteSequence message = new ByteSequence(schedule.payload.read());
    try {
      return withhold(
          () ->
              scheduler()
                  .schedule(
                      schedule.id,
                      message,
                      schedule.cron,
                      schedule.delayMillis,
                      schedule.periodMillis,
                      schedule.repeat));
    } catch (Exception failure) {
      throw new IOException("cannot schedule message " + schedule.id, failure);
    }
  }

  /** Intercepts every change that the scheduler makes. The scheduler ignores the result. */
  @Override
  public Location store(JournalCommand<?> command) throws IOException {
    Watcher current = watcher;
    if (current == null) {
      return super.store(command);
    }
    if (command instanceof KahaAddScheduledJobCommand) {
      schedule(current, scheduleOf((KahaAddScheduledJobCommand) command));
    } else if (command instanceof KahaRescheduleJobCommand) {
      KahaRescheduleJobCommand move = (KahaRescheduleJobCommand) command;
      current.advance(
          move.getJobId(),
          move.getNextExecutionTime(),
          next -> super.store(move.setNextExecutionTime(next)));
    } else if (command instanceof KahaRemoveScheduledJobCommand) {
      KahaRemoveScheduledJobCommand remove = (KahaRemoveScheduledJobCommand) command;
      if (remove.getNextExecutionTime() < 0) { // a cancellation names no time
        cancel(current, remove);
      } else {
        current.advance(remove.getJobId(), ENDED, ended -> super.store(remove));
      }
    } else if (command instanceof KahaRemoveScheduledJobsCommand) {
      synchronized (this) {
        super.store(command);
        current.cancelledMany();
      }
    } else {
      return super.store(command);
    }
    return null;
  }

  private void schedule(Watcher current, Schedule schedule) throws IOException {
    if (withheld.get() != null) {
      withheld.get().add(schedule);
    } else if (Thread.currentThread().getName().equals("JobScheduler:" + SCHEDULER)) {
      firingThread = Thread.currentThread();
      current.beginSeries(schedule);
    } else {
      current.schedule(schedule);
    }
  }

  private synchronized void cancel(Watcher current, KahaRemoveScheduledJobCommand command)
      throws IOException {
    super.store(command);
    current.cancelled(command.getJobId());
  }

  @Override
  public List<Schedule> schedules() throws IOException {
    JobSchedulerImpl scheduler = scheduler();
    List<Schedule> schedules = new ArrayList<>();
    readLockIndex();
    try {
      Iterator<JobLocation> all = scheduler.getAllScheduledJobs(getPageFile().tx());
      all.forEachRemaining(stored -> schedules.add(scheduleOf(stored)));
    } finally {
      readUnlockIndex();
    }
    return schedules;
  }

  @Override
  public void add(Schedule schedule) throws IOException {
    KahaAddScheduledJobCommand command = new KahaAddScheduledJobCommand();
    command.setScheduler(SCHEDULER).setJobId(schedule.id).setStartTime(schedule.startMillis);
    command
        .setCronEntry(schedule.cron)
        .setDelay(schedule.delayMillis)
        .setPeriod(schedule.periodMillis)
        .setRepeat(schedule.repeat);
    super.store(
        command
            .setNextExecutionTime(schedule.nextMillis)
            .setPayload(new Buffer(schedule.payload.read())));
  }

  @Override
  public void remove(Schedule schedule) throws IOException {
    KahaRemoveScheduledJobCommand command = new KahaRemoveScheduledJobCommand();
    super.store(
        command
            .setScheduler(SCHEDULER)
            .setJobId(schedule.id)
            .setNextExecutionTime(schedule.nextMillis));
  }

  /**
   * The scheduler, looked up only once: the look-up needs a lock that a firing keeps while its send
   * waits for space.
   */
  private JobSchedulerImpl scheduler() throws IOException {
    try {
      opened = opened != null ? opened : (JobSchedulerImpl) getJobScheduler(SCHEDULER);
      return opened;
    } catch (Exception failure) {
      throw new IOException("cannot open the scheduler's store", failure);
    }
  }

  private static Schedule scheduleOf(KahaAddScheduledJobCommand command) {
    Schedule schedule = new Schedule();
    schedule.id = command.getJobId();
    schedule.startMillis = command.getStartTime();
    schedule.cron = command.getCronEntry() == null ? "" : command.getCronEntry();
    schedule.delayMillis = command.getDelay();
    schedule.periodMillis = command.getPeriod();
    schedule.repeat = command.getRepeat();
    schedule.nextMillis = command.getNextExecutionTime();
    schedule.payload = () -> command.getPayload().toByteArray();
    return schedule;
  }

  private Schedule scheduleOf(JobLocation stored) {
    Schedule schedule = new Schedule();
    schedule.id = stored.getJobId();
    schedule.startMillis = stored.getStartTime();
    schedule.cron = stored.getCronEntry() == null ? "" : stored.getCronEntry();
    schedule.delayMillis = stored.getDelay();
    schedule.periodMillis = stored.getPeriod();
    schedule.repeat = stored.getRepeat();
    schedule.nextMillis = stored.getNextTime();
    schedule.payload =
        () -> {
          ByteSequence bytes = getPayload(stored.getLocation());
          return Arrays.copyOfRange(bytes.data, bytes.offset, bytes.offset + bytes.length);
        };
    return schedule;
  }
}

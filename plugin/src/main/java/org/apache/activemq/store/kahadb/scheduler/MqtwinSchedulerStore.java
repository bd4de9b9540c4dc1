package org.apache.activemq.store.kahadb.scheduler;

import io.mqtwin.plugin.store.SchedulerStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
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
 * KahaDB's own job store, on its own files, which leaves its changes to a watcher. It lives in
 * KahaDB's package because the public scheduler neither gives nor takes a job's exact due time.
 */
public final class MqtwinSchedulerStore extends JobSchedulerStoreImpl implements SchedulerStore {
  private static final String SCHEDULER = "JMS";
  private static final long MAX_STOP_MILLIS = 20_000;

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
  public void startFiring() throws Exception {
    scheduler().startDispatching();
  }

  @Override
  public void stopFiring(Runnable abort) throws Exception {
    scheduler().stop(); // it goes on after stopDispatching(), and this waits 3 s at most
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
  public Schedule fromNow(Schedule job) throws IOException {
    ByteSequence message = new ByteSequence(job.payload.read());
    try {
      return withhold(
          () -> scheduler().schedule(job.id, message, job.cron, job.delay, job.period, job.repeat));
    } catch (Exception failure) {
      throw new IOException("cannot schedule job " + job.id, failure);
    }
  }

  /** Every change that the scheduler makes comes through here. It ignores the result. */
  @Override
  public Location store(JournalCommand<?> command) throws IOException {
    Watcher current = watcher;
    if (current == null) {
      return super.store(command);
    }
    if (command instanceof KahaAddScheduledJobCommand) {
      schedule(current, jobOf((KahaAddScheduledJobCommand) command));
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

  private void schedule(Watcher current, Schedule job) throws IOException {
    if (withheld.get() != null) {
      withheld.get().add(job);
    } else if (Thread.currentThread().getName().equals("JobScheduler:" + SCHEDULER)) {
      firingThread = Thread.currentThread();
      current.beginSeries(job);
    } else {
      current.schedule(job);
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
    List<Schedule> jobs = new ArrayList<>();
    readLockIndex();
    try {
      Iterator<JobLocation> all = scheduler.getAllScheduledJobs(getPageFile().tx());
      all.forEachRemaining(stored -> jobs.add(jobOf(stored)));
    } finally {
      readUnlockIndex();
    }
    return jobs;
  }

  @Override
  public void add(Schedule job) throws IOException {
    KahaAddScheduledJobCommand command = new KahaAddScheduledJobCommand();
    command.setScheduler(SCHEDULER).setJobId(job.id).setStartTime(job.start);
    command.setCronEntry(job.cron).setDelay(job.delay).setPeriod(job.period).setRepeat(job.repeat);
    super.store(command.setNextExecutionTime(job.next).setPayload(new Buffer(job.payload.read())));
  }

  @Override
  public void remove(Schedule job) throws IOException {
    KahaRemoveScheduledJobCommand command = new KahaRemoveScheduledJobCommand();
    super.store(command.setScheduler(SCHEDULER).setJobId(job.id).setNextExecutionTime(job.next));
  }

  /** Looked up once: that needs a lock which a job holds while its send waits for space. */
  private JobSchedulerImpl scheduler() throws IOException {
    try {
      opened = opened != null ? opened : (JobSchedulerImpl) getJobScheduler(SCHEDULER);
      return opened;
    } catch (Exception failure) {
      throw new IOException("cannot open the scheduler's store", failure);
    }
  }

  private static Schedule jobOf(KahaAddScheduledJobCommand command) {
    Schedule job = new Schedule();
    job.id = command.getJobId();
    job.start = command.getStartTime();
    job.cron = command.getCronEntry() == null ? "" : command.getCronEntry();
    job.delay = command.getDelay();
    job.period = command.getPeriod();
    job.repeat = command.getRepeat();
    job.next = command.getNextExecutionTime();
    job.payload = () -> command.getPayload().toByteArray();
    return job;
  }

  private Schedule jobOf(JobLocation stored) {
    Schedule job = new Schedule();
    job.id = stored.getJobId();
    job.start = stored.getStartTime();
    job.cron = stored.getCronEntry() == null ? "" : stored.getCronEntry();
    job.delay = stored.getDelay();
    job.period = stored.getPeriod();
    job.repeat = stored.getRepeat();
    job.next = stored.getNextTime();
    job.payload =
        () -> {
          ByteSequence bytes = getPayload(stored.getLocation());
          return Arrays.copyOfRange(bytes.data, bytes.offset, bytes.offset + bytes.length);
        };
    return job;
  }
}

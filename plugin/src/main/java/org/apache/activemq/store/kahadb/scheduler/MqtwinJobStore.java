package org.apache.activemq.store.kahadb.scheduler;

import io.mqtwin.plugin.JobStore;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.activemq.broker.scheduler.JobListener;
import org.apache.activemq.protobuf.Buffer;
import org.apache.activemq.store.kahadb.JournalCommand;
import org.apache.activemq.store.kahadb.data.KahaAddScheduledJobCommand;
import org.apache.activemq.store.kahadb.data.KahaRemoveScheduledJobCommand;
import org.apache.activemq.store.kahadb.data.KahaRemoveScheduledJobsCommand;
import org.apache.activemq.store.kahadb.data.KahaRescheduleJobCommand;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.util.ByteSequence;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * KahaDB's own job store, on its own files, which also tells of its changes. It lives in KahaDB's
 * package because the public scheduler neither gives nor takes a job's exact due time.
 */
public final class MqtwinJobStore extends JobSchedulerStoreImpl implements JobStore {
  private static final Logger LOG = LoggerFactory.getLogger(MqtwinJobStore.class);
  private static final String SCHEDULER = "JMS";
  private static final long MAX_STOP_MILLIS = 20_000;

  private final JobListener firings = (id, payload) -> tellFired(id);

  /** Jobs whose messages are stored, until the scheduler has moved or removed them. */
  private final Set<String> sent = ConcurrentHashMap.newKeySet();

  private final AtomicBoolean aborting;
  private volatile Watcher watcher;
  private volatile Thread firingThread;
  private volatile JobSchedulerImpl opened;

  /** Setting {@code aborting} makes a send of the scheduler's give up its wait for space. */
  public MqtwinJobStore(AtomicBoolean aborting) {
    this.aborting = aborting;
  }

  @Override
  public void openScheduler() throws IOException {
    scheduler();
  }

  @Override
  public void watch(Watcher newWatcher) {
    watcher = newWatcher;
  }

  @Override
  public void watchFirings() throws IOException {
    scheduler().addListener(firings);
  }

  @Override
  public void stopFiring() throws Exception {
    scheduler().stop(); // it goes on after stopDispatching(), and this waits 3 s at most
    aborting.set(true);
    Thread thread = firingThread;
    if (thread != null) {
      thread.join(MAX_STOP_MILLIS);
    }
  }

  @Override
  public synchronized Location store(JournalCommand<?> command) throws IOException {
    String firedId = firedIdOf(command);
    if (firedId != null && !sent.remove(firedId) && sendsMayFail()) {
      return null; // the scheduler takes a failed send for done, and would lose the message
    }
    boolean isSeries =
        command instanceof KahaAddScheduledJobCommand && Thread.currentThread() == firingThread;
    if (isSeries && sendsMayFail()) {
      return null; // its cron job stays due, and would begin it a second time
    }
    Location location = super.store(command);
    Watcher watcher = this.watcher;
    if (watcher == null) {
      return location;
    }
    if (command instanceof KahaAddScheduledJobCommand) {
      watcher.added(jobOf((KahaAddScheduledJobCommand) command));
    } else if (command instanceof KahaRescheduleJobCommand) {
      KahaRescheduleJobCommand move = (KahaRescheduleJobCommand) command;
      watcher.moved(move.getJobId(), move.getNextExecutionTime());
    } else if (command instanceof KahaRemoveScheduledJobCommand) {
      watcher.removed(((KahaRemoveScheduledJobCommand) command).getJobId());
    } else if (command instanceof KahaRemoveScheduledJobsCommand) {
      watcher.removedMany();
    }
    return location;
  }

  @Override
  public List<Job> jobs() throws IOException {
    JobSchedulerImpl scheduler = scheduler();
    List<Job> jobs = new ArrayList<>();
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
  public void add(Job job) throws IOException {
    KahaAddScheduledJobCommand command = new KahaAddScheduledJobCommand();
    command.setScheduler(SCHEDULER).setJobId(job.id).setStartTime(job.start);
    command.setCronEntry(job.cron).setDelay(job.delay).setPeriod(job.period).setRepeat(job.repeat);
    store(command.setNextExecutionTime(job.next).setPayload(new Buffer(job.payload.read())));
  }

  @Override
  public void remove(Job job) throws IOException {
    KahaRemoveScheduledJobCommand command = new KahaRemoveScheduledJobCommand();
    store(command.setScheduler(SCHEDULER).setJobId(job.id).setNextExecutionTime(job.next));
  }

  private void tellFired(String id) {
    firingThread = Thread.currentThread();
    if (sendsMayFail()) {
      return;
    }
    sent.add(id);
    Watcher current = watcher;
    try {
      if (current != null) {
        current.fired(id);
      }
    } catch (IOException failure) {
      LOG.warn("mqtwin: job {} may fire again after a failover: {}", id, failure.toString());
    }
  }

  private boolean sendsMayFail() {
    Watcher current = watcher;
    return aborting.get() || (current != null && current.hasStopped());
  }

  /** The job that the scheduler moves or removes after its firing, or null. */
  private static String firedIdOf(JournalCommand<?> command) {
    if (command instanceof KahaRemoveScheduledJobCommand) {
      KahaRemoveScheduledJobCommand remove = (KahaRemoveScheduledJobCommand) command;
      return remove.getNextExecutionTime() < 0 ? null : remove.getJobId(); // a cancel has no time
    }
    boolean isMove = command instanceof KahaRescheduleJobCommand;
    return isMove ? ((KahaRescheduleJobCommand) command).getJobId() : null;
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

  private static Job jobOf(KahaAddScheduledJobCommand command) {
    Job job = new Job();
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

  private Job jobOf(JobLocation stored) {
    Job job = new Job();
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

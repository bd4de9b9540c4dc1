package io.mqtwin.plugin.store;

import java.io.IOException;
import java.util.List;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.util.ByteSequence;

/** The broker's store of scheduled messages. */
public interface SchedulerStore {
  /** In the place of a job's next time. */
  long ENDED = -1;

  /** One scheduled message. */
  final class Schedule {
    public String id;
    public long start;
    public String cron;
    public long delay;
    public long period;

    /** How often it still fires after the next time; negative for ever. */
    public int repeat;

    /** When it next fires, in milliseconds since 1970. */
    public long next;

    public Payload payload;

    public Schedule() {}

    /** The job as it is after one firing. */
    public Schedule movedTo(long time) {
      Schedule moved = new Schedule();
      moved.id = id;
      moved.start = start;
      moved.cron = cron;
      moved.delay = delay;
      moved.period = period;
      moved.repeat = cron.isEmpty() && repeat > 0 ? repeat - 1 : repeat;
      moved.next = time;
      moved.payload = payload;
      return moved;
    }
  }

  /** A job's message, read only when it is needed. */
  interface Payload {
    byte[] read() throws IOException;
  }

  /** Moves a job that was due in the store, or ends it. */
  interface Advance {
    void to(long next) throws IOException;
  }

  /** Work that schedules one job. */
  interface Scheduling {
    void run() throws Exception;
  }

  /** Does all that the scheduler would do to its store, and is told of cancellations. */
  interface Watcher {
    void schedule(Schedule job) throws IOException;

    /** Sends a due job's message. No change to the store can be made meanwhile. */
    void fire(String id, ByteSequence message);

    /** The repeats of a cron job. The cron jobs then advance in the order of these calls. */
    void beginSeries(Schedule job);

    /** Called for each job that was due, after all of them have fired. */
    void advance(String id, long next, Advance advance) throws IOException;

    /** Called once that is durable, with the store's monitor held. */
    void cancelled(String id) throws IOException;

    void cancelledMany() throws IOException;
  }

  /** Returns the scheduler, which has not begun to fire. */
  JobScheduler watch(Watcher watcher) throws IOException;

  /** Every job, in the order of firing. */
  List<Schedule> schedules() throws IOException;

  /** The watcher is not told of this, nor of {@link #remove}. */
  void add(Schedule job) throws IOException;

  void remove(Schedule job) throws IOException;

  /** Returns the job that some work schedules, and does not store it. */
  Schedule withhold(Scheduling scheduling) throws Exception;

  /** The job as it would be if it were scheduled now. */
  Schedule fromNow(Schedule job) throws IOException;

  void startFiring() throws Exception;

  /** Returns when the last firing has ended. {@code abort} ends one that waits for space. */
  void stopFiring(Runnable abort) throws Exception;
}

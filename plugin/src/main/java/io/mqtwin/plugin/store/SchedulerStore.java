package io.mqtwin.plugin.store;

import java.io.IOException;
import java.util.List;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.util.ByteSequence;

/**
 * The broker's store of scheduled messages, which ActiveMQ keeps apart from the message store. The
 * plugin intercepts its changes, so that each can be replicated.
 */
public interface SchedulerStore {
  /** Stands for the next firing time of a scheduled message that will not fire again. */
  long ENDED = -1;

  /** One scheduled message and its timing. */
  final class Schedule {
    public String id;

    /** When the message was scheduled, in milliseconds since 1970. */
    public long startMillis;

    /** The cron expression, or the empty string. */
    public String cron;

    public long delayMillis;
    public long periodMillis;

    /** How many more times the message fires after the next time; negative means for ever. */
    public int repeat;

    /** When the message next fires, in milliseconds since 1970. */
    public long nextMillis;

    public Payload payload;

    public Schedule() {}

    /** A copy of this schedule as it is after one firing, next due at {@code time}. */
    public Schedule movedTo(long time) {
      Schedule moved = new Schedule();
      moved.id = id;
      moved.startMillis = startMillis;
      moved.cron = cron;
      moved.delayMillis = delayMillis;
      moved.periodMillis = periodMillis;
      moved.repeat = cron.isEmpty() && repeat > 0 ? repeat - 1 : repeat;
      moved.nextMillis = time;
      moved.payload = payload;
      return moved;
    }
  }

  /** The encoded message, which is read only when it is needed. */
  interface Payload {
    byte[] read() throws IOException;
  }

  /** Sets the next firing time of a message that was due, or removes it after its last firing. */
  interface Advance {
    void to(long next) throws IOException;
  }

  /** Code that makes ActiveMQ schedule exactly one message. */
  interface Scheduling {
    void run() throws Exception;
  }

  /**
   * Takes over the changes that the scheduler would make to its store, and hears of cancellations.
   */
  interface Watcher {
    /** Called instead of storing a new scheduled message. */
    void schedule(Schedule schedule) throws IOException;

    /** Sends a message that is due. The scheduler's store cannot be changed during this call. */
    void fire(String id, ByteSequence message);

    /**
     * Called when a cron firing schedules its repeats. The cron schedules then advance in the order
     * of these calls.
     */
    void beginSeries(Schedule schedule);

    /** Called for each message that was due, after all of them have fired. */
    void advance(String id, long next, Advance advance) throws IOException;

    /** Called after a cancellation is on disk, while the caller owns the store's monitor. */
    void cancelled(String id) throws IOException;

    /** Like {@link #cancelled}, after a request to cancel all messages or those in a time range. */
    void cancelledMany() throws IOException;
  }

  /** Installs the watcher and returns ActiveMQ's scheduler, which has not begun to fire. */
  JobScheduler watch(Watcher watcher) throws IOException;

  /** Every scheduled message, in the order of firing. */
  List<Schedule> schedules() throws IOException;

  /** Stores a scheduled message without calling the watcher. */
  void add(Schedule schedule) throws IOException;

  /** Removes a scheduled message without calling the watcher. */
  void remove(Schedule schedule) throws IOException;

  /** Runs {@code scheduling}, and returns the message that it schedules instead of storing it. */
  Schedule withhold(Scheduling scheduling) throws Exception;

  /** The timing that the message would get if it were scheduled now. Nothing is stored. */
  Schedule fromNow(Schedule schedule) throws IOException;

  void startFiring() throws Exception;

  /**
   * Stops the scheduler, and waits for a firing that is under way. {@code abort} must end a firing
   * that is blocked because its destination is full.
   */
  void stopFiring(Runnable abort) throws Exception;

  /** Tells this store's folder from that of a master or slave which has its own. */
  String identity() throws IOException;
}

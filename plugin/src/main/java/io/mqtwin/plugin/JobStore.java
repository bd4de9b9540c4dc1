package io.mqtwin.plugin;

import java.io.IOException;
import java.util.List;

/** The broker's store of scheduled messages. Its changes are made holding its own monitor. */
public interface JobStore {
  /** One scheduled message. */
  final class Job {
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

    public Job() {}
  }

  /** A job's message, read only when it is needed. */
  interface Payload {
    byte[] read() throws IOException;
  }

  /** Told of each change once it is durable, with the store's monitor still held. */
  interface Watcher {
    void added(Job job) throws IOException;

    void moved(String id, long next) throws IOException;

    void removed(String id) throws IOException;

    void removedMany() throws IOException;

    /** A job has been sent, and will be moved or removed later. The monitor is not held. */
    void fired(String id) throws IOException;

    /** The broker's store takes no more writes. */
    boolean hasStopped();
  }

  void openScheduler() throws IOException;

  /** Null stops the watching. */
  void watch(Watcher watcher) throws IOException;

  /** Every job, in the order of firing. */
  List<Job> jobs() throws IOException;

  void add(Job job) throws IOException;

  void remove(Job job) throws IOException;

  /**
   * Call after the scheduler has started, so that a job is sent before it is said to have fired.
   */
  void watchFirings() throws IOException;

  /**
   * Ends the firing of jobs for good, and returns when the last has been recorded. One that waits
   * for space stays, to fire again.
   */
  void stopFiring() throws Exception;
}

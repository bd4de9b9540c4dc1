package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;

/**
 * The one thread that writes to the message store, and the queue of commits that wait for it.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>Commits are written in the order in which they were submitted. So the journal, the index
 *       and the replicated events all have the same order.
 *   <li>Commits that wait at the same time share one store transaction and one disk sync (group
 *       commit). Nothing is indexed, or handed to capture, before it is on disk.
 *   <li>A task runs by itself, after everything that was submitted before it.
 *   <li>The queue is bounded: when it is full, a caller that normally returns at once waits for its
 *       commit, unless it owns the store's lock.
 * </ul>
 *
 * <p>The class errs towards stopping the broker. A {@link Refusal} fails only the task or the group
 * of commits that caused it. After any other failure the store's content is unknown, so all waiting
 * commits fail, the thread ends, and the broker restarts to run the store's recovery.
 */
public final class Committer {
  /** The work that the committer thread does; {@link Recorder} implements it. */
  interface Writer {
    /** Writes a group of commits in one store transaction. */
    void commit(List<List<Operation>> commits) throws IOException;

    /** Does periodic work, and returns how many nanoseconds may pass before the next call. */
    long runBackgroundWork() throws IOException;

    /** Called after the last commit of a broker that stops in order. */
    default void close() throws IOException {}
  }

  /**
   * The longest that a commit which no caller waits for is delayed, to share a sync with others.
   */
  private static final long LINGER_NANOS = TimeUnit.MILLISECONDS.toNanos(5);

  /** Sends that ask for no answer are delayed only while another follows within this time. */
  private static final long QUIET_NANOS = TimeUnit.MILLISECONDS.toNanos(1);

  private static final int MAX_WAITING_COMMITS = 4096;
  private static final long MAX_WAITING_BYTES = 8 << 20;
  private static final int MAX_GROUP_OPERATIONS = 4096;

  private final Store store;
  private final Writer writer;
  private final Consumer<Throwable> onFailure;
  private final Thread thread = new Thread(this::run, "mqtwin-committer");
  private final ReentrantLock lock = new ReentrantLock();
  private final Condition changed = lock.newCondition();
  private final Deque<Commit> waiting = new ArrayDeque<>();

  /** When the waiting commits are to be written, by {@link System#nanoTime}. */
  private long nextWriteNanos;

  /** The limit up to which further unanswered sends can postpone that write. */
  private long latestWriteNanos;

  private long waitingBytes;
  private volatile boolean stopped;
  private volatile Commit newest;

  Committer(Store store, Writer writer, Consumer<Throwable> onFailure) {
    this.store = store;
    this.writer = writer;
    this.onFailure = onFailure;
    thread.setDaemon(true);
  }

  void start() {
    thread.start();
  }

  /** Writes the commits that are waiting, and then ends the thread. */
  void stop() throws InterruptedException {
    lock.lock();
    try {
      stopped = true;
      changed.signal();
    } finally {
      lock.unlock();
    }
    thread.join();
  }

  boolean hasStopped() {
    return stopped;
  }

  /** Commits the operations atomically, and returns when they are on disk. */
  public void commit(List<Operation> operations) throws IOException {
    refuseIfLocked();
    submit(new Commit(operations, null), 0).await();
  }

  /**
   * Queues an operation and returns without waiting for the disk, as a stock broker does for an
   * ack. The write follows within {@link #LINGER_NANOS}, in the order of submission.
   */
  public Commit commitSoon(Operation operation) throws IOException {
    return submit(new Commit(List.of(operation), null), LINGER_NANOS);
  }

  /**
   * Like {@link #commitSoon} with a shorter delay, for an add that a consumer may be waiting for.
   */
  public Commit commitUnanswered(Operation operation) throws IOException {
    return submit(new Commit(List.of(operation), null), QUIET_NANOS);
  }

  /**
   * Runs a task on the committer thread after all waiting commits, and returns when it has ended.
   */
  public void runAlone(Commit.Task task) throws IOException {
    refuseIfLocked();
    submit(new Commit(List.of(), task), 0).await();
  }

  /** Returns when everything that was submitted before this call has been written or refused. */
  public void settle() throws IOException {
    settle(newest);
  }

  /** Returns when that commit, which may be null, has been written or refused. */
  public void settle(Commit commit) throws IOException {
    if (commit != null && !commit.done.isDone()) {
      runAlone(() -> {});
    }
  }

  /** Prevents a deadlock: the committer thread could not get the lock while the caller waits. */
  private void refuseIfLocked() throws Refusal {
    if (store.isLockedByCaller()) {
      throw new Refusal("mqtwin cannot write to the store from inside a read of it");
    }
  }

  private Commit submit(Commit commit, long maxDelayNanos) throws IOException {
    for (Operation operation : commit.operations) {
      store.refuseIfTooBig(operation.bytes()); // here, so that it fails no other client's commit
    }
    boolean isQueueFull;
    lock.lock();
    try {
      if (stopped) {
        throw new Refusal("the broker is stopping");
      }
      isQueueFull = waiting.size() >= MAX_WAITING_COMMITS || waitingBytes >= MAX_WAITING_BYTES;
      planNextWrite(isQueueFull ? 0 : maxDelayNanos);
      waiting.add(commit);
      waitingBytes += commit.bytes;
      newest = commit;
    } finally {
      lock.unlock();
    }
    if (isQueueFull && !store.isLockedByCaller()) {
      commit.await();
    }
    return commit;
  }

  /**
   * Sets the time of the next write, for a commit that is about to join the queue. A delay of 0
   * makes the write due now. An ack leaves an earlier plan as it is, and an unanswered send moves
   * the write to the end of its own delay, but never past {@link #latestWriteNanos}.
   */
  private void planNextWrite(long maxDelayNanos) {
    long now = System.nanoTime();
    if (maxDelayNanos == 0 || waiting.isEmpty()) {
      latestWriteNanos = now + (maxDelayNanos == 0 ? 0 : LINGER_NANOS);
    } else if (maxDelayNanos == LINGER_NANOS) {
      return;
    }
    long dueNanos = now + Math.min(maxDelayNanos, latestWriteNanos - now);
    if (waiting.isEmpty() || dueNanos - nextWriteNanos < 0) {
      changed.signal();
    }
    nextWriteNanos = dueNanos;
  }

  private void run() {
    List<Commit> group = List.of();
    try {
      while ((group = awaitNextGroup(System.nanoTime() + writer.runBackgroundWork())) != null) {
        write(group);
      }
      group = List.of();
      writer.close();
      store.tidy(List.of());
    } catch (IOException | InterruptedException | RuntimeException | Error failure) {
      lock.lock();
      try {
        stopped = true;
        waiting.addAll(group);
        waiting.forEach(commit -> commit.done.completeExceptionally(failure));
        waiting.clear();
      } finally {
        lock.unlock();
      }
      onFailure.accept(failure);
    }
  }

  /**
   * Waits until a write is due, and returns one task or a group of commits. Returns an empty list
   * when background work is due first, and null once the committer is stopped and its queue is
   * empty.
   */
  private List<Commit> awaitNextGroup(long backgroundWorkNanos) throws InterruptedException {
    List<Commit> group = new ArrayList<>();
    lock.lock();
    try {
      while (!stopped && (waiting.isEmpty() || nextWriteNanos - System.nanoTime() > 0)) {
        long now = System.nanoTime();
        if (backgroundWorkNanos - now <= 0) {
          return group;
        }
        changed.awaitNanos(
            waiting.isEmpty()
                ? backgroundWorkNanos - now
                : Math.min(backgroundWorkNanos - now, nextWriteNanos - now));
      }
      if (waiting.isEmpty()) {
        return null;
      }
      int operations = 0;
      do {
        waitingBytes -= waiting.peek().bytes;
        group.add(waiting.remove());
        operations += group.get(group.size() - 1).operations.size();
      } while (group.get(0).task == null
          && operations < MAX_GROUP_OPERATIONS
          && !waiting.isEmpty()
          && waiting.peek().task == null);
      return group;
    } finally {
      lock.unlock();
    }
  }

  private void write(List<Commit> group) throws IOException {
    if (group.isEmpty()) {
      return;
    }
    try {
      if (group.get(0).task != null) {
        group.get(0).task.run();
      } else {
        List<List<Operation>> commits = new ArrayList<>();
        group.forEach(commit -> commits.add(commit.operations));
        writer.commit(commits);
      }
      group.forEach(commit -> commit.done.complete(null));
    } catch (Refusal refusal) {
      group.forEach(commit -> commit.done.completeExceptionally(refusal));
    }
  }
}

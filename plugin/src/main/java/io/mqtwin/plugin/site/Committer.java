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
 * The one thread that writes to the store.
 *
 * <p>Commits that wait at the same time share one store transaction and one sync. So the journal,
 * the index and the events have one order, and nothing is indexed or exported before it is on disk.
 *
 * <p>A {@link Refusal} fails its own work only. After any other failure it is unknown what the
 * store holds, so the thread ends and the broker is stopped: recovery finds out.
 */
public final class Committer {
  /** What the thread does. */
  interface Writer {
    void commit(List<List<Operation>> commits) throws IOException;

    /** Does background work, and says how many nanoseconds may pass before the next call. */
    long runBackgroundWork() throws IOException;
  }

  /** How long an ack that nobody waits for may wait for company. */
  private static final long LINGER_NANOS = TimeUnit.MILLISECONDS.toNanos(5);

  /** Unanswered sends linger too, but only while one follows another within this time. */
  private static final long QUIET_NANOS = TimeUnit.MILLISECONDS.toNanos(1);

  private static final int MAX_WAITING = 4096;
  private static final long MAX_WAITING_BYTES = 8 << 20;
  private static final int MAX_GROUP_OPERATIONS = 4096;

  private final Store store;
  private final Writer writer;
  private final Consumer<Throwable> onFailure;
  private final Thread thread = new Thread(this::run, "mqtwin-committer");
  private final ReentrantLock lock = new ReentrantLock();
  private final Condition changed = lock.newCondition();
  private final Deque<Commit> waiting = new ArrayDeque<>();
  private long dueAt;
  private long dueAtLatest;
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

  /** Writes what is waiting, then ends the thread. */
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

  /** Returns when the operations are durable. */
  public void commit(List<Operation> operations) throws IOException {
    refuseIfLocked();
    submit(new Commit(operations, null), 0).await();
  }

  /** Returns at once, as a stock broker does from an ack. The order of commits is kept. */
  public Commit commitSoon(Operation operation) throws IOException {
    return submit(new Commit(List.of(operation), null), LINGER_NANOS);
  }

  /** The same for an add, whose consumer is waiting for it. */
  public Commit commitUnanswered(Operation operation) throws IOException {
    return submit(new Commit(List.of(operation), null), QUIET_NANOS);
  }

  /** Runs a task after all that is waiting, with nothing else being written. */
  public void runAlone(Commit.Task task) throws IOException {
    refuseIfLocked();
    submit(new Commit(List.of(), task), 0).await();
  }

  /** Returns when all that was submitted before the call has been written or refused. */
  public void settle() throws IOException {
    settle(newest);
  }

  public void settle(Commit commit) throws IOException {
    if (commit != null && !commit.done.isDone()) {
      runAlone(() -> {});
    }
  }

  private void refuseIfLocked() throws Refusal {
    if (store.isLockedByCaller()) {
      throw new Refusal("mqtwin cannot write to the store from inside a read of it");
    }
  }

  private Commit submit(Commit commit, long patienceNanos) throws IOException {
    boolean crowded;
    lock.lock();
    try {
      if (stopped) {
        throw new Refusal("the broker is stopping");
      }
      crowded = waiting.size() >= MAX_WAITING || waitingBytes >= MAX_WAITING_BYTES;
      plan(crowded ? 0 : patienceNanos);
      waiting.add(commit);
      waitingBytes += commit.bytes;
      newest = commit;
    } finally {
      lock.unlock();
    }
    if (crowded && !store.isLockedByCaller()) {
      commit.await();
    }
    return commit;
  }

  /** Sets the time of the next write, for a commit that is about to join those that wait. */
  private void plan(long patienceNanos) {
    long now = System.nanoTime();
    if (patienceNanos == 0 || waiting.isEmpty()) {
      dueAtLatest = now + (patienceNanos == 0 ? 0 : LINGER_NANOS);
    } else if (patienceNanos == LINGER_NANOS) {
      return;
    }
    long due = now + Math.min(patienceNanos, dueAtLatest - now);
    if (waiting.isEmpty() || due - dueAt < 0) {
      changed.signal();
    }
    dueAt = due;
  }

  private void run() {
    List<Commit> group = List.of();
    try {
      while ((group = take(System.nanoTime() + writer.runBackgroundWork())) != null) {
        write(group);
      }
      group = List.of();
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

  /** The next group; an empty one at {@code tendAt}; null when stopped with nothing left. */
  private List<Commit> take(long tendAt) throws InterruptedException {
    List<Commit> group = new ArrayList<>();
    lock.lock();
    try {
      while (!stopped && (waiting.isEmpty() || dueAt - System.nanoTime() > 0)) {
        long now = System.nanoTime();
        if (tendAt - now <= 0) {
          return group;
        }
        changed.awaitNanos(waiting.isEmpty() ? tendAt - now : Math.min(tendAt - now, dueAt - now));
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

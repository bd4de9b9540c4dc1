package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/**
 * One item in the {@link Committer}'s queue: either operations that must take effect together, or a
 * task.
 */
public final class Commit {
  /** Code that runs on the committer thread while nothing else is written. */
  public interface Task {
    void run() throws IOException;
  }

  final List<Operation> operations;

  /** Null if the commit consists of operations. */
  final Task task;

  final long bytes;

  /** Completes when the commit is on disk, or exceptionally when it was refused or failed. */
  public final CompletableFuture<Void> done = new CompletableFuture<>();

  Commit(List<Operation> operations, Task task) {
    this.operations = operations;
    this.task = task;
    long sum = 0;
    for (Operation operation : operations) {
      sum += operation.peek().body.length;
    }
    bytes = sum;
  }

  /**
   * Waits for the commit, and throws its failure. Interrupts are ignored, because a caller that
   * left early would report a failure while the commit still went ahead.
   */
  void await() throws IOException {
    try {
      done.join();
    } catch (CompletionException failure) {
      Throwable cause = failure.getCause();
      if (cause instanceof Refusal) {
        throw new Refusal(cause.getMessage());
      }
      throw new IOException("mqtwin could not write to the store: " + cause, cause);
    }
  }
}

package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;

/** Work that waits for the writing thread: operations that take effect together, or a task. */
public final class Commit {
  /** Runs alone on the writing thread. */
  public interface Task {
    void run() throws IOException;
  }

  final List<Operation> operations;
  final Task task;
  final long bytes;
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

  /** Ignores interrupts: a caller that left early would report a failure and the work go on. */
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

package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.RehearsalStage;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;

/** Runs and times the stages of a rehearsal. Each outcome goes to a sink, as a reply's record. */
public final class Stages {
  public interface Sink {
    void accept(byte[] record) throws IOException;
  }

  private final Sink sink;

  public Stages(Sink sink) {
    this.sink = sink;
  }

  /** True if the work passed. It returns what it found, or throws why it failed. */
  public boolean run(String name, Callable<String> work) throws IOException {
    long startedNanos = System.nanoTime();
    boolean passed = true;
    String outcome;
    try {
      outcome = work.call();
    } catch (Exception | LinkageError failure) {
      passed = false;
      outcome = causeOf(failure);
    }
    long millis = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - startedNanos);
    sink.accept(
        Pipes.encode(
            new Fields()
                .put(RehearsalStage.NAME, name)
                .put(RehearsalStage.MILLIS, millis)
                .put(RehearsalStage.PASSED, passed)
                .put(RehearsalStage.OUTCOME, outcome)
                .toMap()));
    return passed;
  }

  /** Spring and ActiveMQ wrap a cause many times over. */
  static String causeOf(Throwable failure) {
    Throwable root = failure;
    while (root.getCause() != null && !(root instanceof Refusal)) {
      root = root.getCause();
    }
    if (root instanceof ClassNotFoundException || root instanceof NoClassDefFoundError) {
      return "the broker lacks the class " + root.getMessage() + "; put its jar in the lib folder";
    }
    String text = FailureText.describe(root);
    return root == failure || !(failure instanceof SecurityException)
        ? text
        : failure.getMessage() + " (" + text + ")";
  }
}

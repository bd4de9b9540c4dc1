package io.mqtwin.plugin.rig;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;

/**
 * The write at which a {@link MemoryStore} crashes, just before or just after that write takes
 * effect. Every later write fails too, as the process would be dead.
 *
 * <p>Only writes that can change the disk are counted. A crash while a batch is being filled leaves
 * the same disk as a crash just before the batch commits.
 */
public final class CrashPoint {
  /** Thrown by the write that crashes, and by every write after it. */
  public static final class Crash extends IOException {
    private static final long serialVersionUID = 1L;
  }

  /** A test that is run once for each crash point. */
  public interface Scenario {
    void run(CrashPoint point) throws Exception;
  }

  private final int fatalWrite;
  private final boolean takesEffect;
  private int writes;

  private CrashPoint(int fatalWrite, boolean takesEffect) {
    this.fatalWrite = fatalWrite;
    this.takesEffect = takesEffect;
  }

  public static CrashPoint never() {
    return before(Integer.MAX_VALUE);
  }

  /** Writes are counted from 1. */
  public static CrashPoint before(int write) {
    return new CrashPoint(write, false);
  }

  /**
   * Runs a scenario with a crash before and after its first write, then its second, and so on. The
   * last run ends without reaching its crash point.
   *
   * @param fewestWrites fails a scenario that writes less, and so cannot have tested what it claims
   */
  public static void forEach(int fewestWrites, Scenario scenario) {
    int write = 1;
    while (crashes(scenario, before(write))) {
      crashes(scenario, new CrashPoint(write, true));
      write++;
    }
    assertTrue(write > fewestWrites, "the scenario made only " + (write - 1) + " writes");
  }

  private static boolean crashes(Scenario scenario, CrashPoint point) {
    try {
      scenario.run(point);
    } catch (Exception | AssertionError failure) {
      throw new AssertionError("with a " + point + ": " + failure, failure);
    }
    return point.wasReached();
  }

  public synchronized boolean wasReached() {
    return writes >= fatalWrite;
  }

  synchronized void write(Runnable effect) throws Crash {
    writes++;
    if (writes < fatalWrite || (writes == fatalWrite && takesEffect)) {
      effect.run();
    }
    if (wasReached()) {
      throw new Crash();
    }
  }

  @Override
  public String toString() {
    return "crash " + (takesEffect ? "after" : "before") + " write " + fatalWrite;
  }
}

package io.mqtwin.plugin.site;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.key;
import static io.mqtwin.plugin.rig.Events.remove;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

/** The writing thread, with a real recorder and clients on threads of their own. */
final class CommitterTest {
  private static final String ORDERS = Workload.ORDERS;

  private final CompletableFuture<Throwable> failure = new CompletableFuture<>();
  private final CapturedFrames kafka = new CapturedFrames();

  @Test
  void everyAnsweredSendSurvivesACrashAtAnyWriteWithItsFrame() throws IOException {
    MemoryStore begun = primaryWithQueue().store;

    CrashPoint.forEach(
        4,
        point -> {
          Primary primary = new Primary(begun.reopen(point));
          List<Throwable> failures = new CopyOnWriteArrayList<>();
          Committer committer = new Committer(primary.store, primary.recorder, failures::add);
          committer.start();
          List<String> answered = sendFromThreeClients(committer);
          committer.stop();

          assertEquals(point.wasReached() ? 1 : 0, failures.size());
          assertEquals(point.wasReached(), answered.size() < 12);
          Primary restarted = new Primary(primary.store.reopen());
          List<String> stored = Contents.keys(restarted.store, ORDERS);
          assertTrue(stored.containsAll(answered), stored + " lacks some of " + answered);
          CapturedFrames frames = new CapturedFrames();
          restarted.ship(frames);
          assertEquals(
              stored, frames.events().stream().map(add -> add.key).collect(Collectors.toList()));
        });
  }

  @Test
  void commitsThatWaitTogetherShareAFrameAndAStopWritesThem() throws Exception {
    Primary primary = primaryWithQueue();
    Committer committer = new Committer(primary.store, primary.recorder, failure::complete);
    committer.commitUnanswered(new Operation(add(ORDERS, 1)));
    committer.commitUnanswered(new Operation(add(ORDERS, 2)));
    committer.commitSoon(new Operation(remove(ORDERS, 1)));

    committer.start();
    committer.stop();

    primary.ship(kafka);
    assertEquals(List.of(key(2)), Contents.keys(primary.store.reopen(), ORDERS));
    assertEquals(1, kafka.frames().size());
    assertEquals(3, kafka.end());
    assertThrows(Refusal.class, () -> send(committer, 3));
  }

  @Test
  void aTaskRunsAfterWhatWaitsAndItsRefusalFailsNothingElse() throws Exception {
    Primary primary = primaryWithQueue();
    Committer committer = new Committer(primary.store, primary.recorder, failure::complete);
    committer.start();
    committer.commitUnanswered(new Operation(add(ORDERS, 1)));

    Commit.Task refusing =
        () -> {
          throw new Refusal("depth " + primary.store.count(ORDERS));
        };
    Refusal refusal = assertThrows(Refusal.class, () -> committer.runAlone(refusing));
    send(committer, 2);
    committer.stop();

    assertEquals("depth 1", refusal.getMessage());
    assertEquals(2, primary.store.count(ORDERS));
    assertFalse(failure.isDone());
  }

  @Test
  void aFailedWriteEndsTheThreadAndKeepsItsCause() throws Exception {
    Primary primary = new Primary(primaryWithQueue().store.reopen(CrashPoint.before(1)));
    Committer committer = new Committer(primary.store, primary.recorder, failure::complete);
    committer.start();

    IOException failed = assertThrows(IOException.class, () -> send(committer, 1));

    assertInstanceOf(CrashPoint.Crash.class, failed.getCause());
    assertSame(failed.getCause(), failure.get());
    assertTrue(committer.hasStopped());
    assertThrows(Refusal.class, () -> send(committer, 2));
  }

  @Test
  void aWriteFromInsideAReadIsRefusedInsteadOfDeadlocking() throws Exception {
    Primary primary = primaryWithQueue();
    Committer committer = new Committer(primary.store, primary.recorder, failure::complete);
    committer.start();

    synchronized (primary.store) {
      assertThrows(Refusal.class, () -> send(committer, 1));
    }
    committer.stop();
  }

  private static Primary primaryWithQueue() throws IOException {
    return Primary.unseeded(new Workload(1, 0).initialStore(), "");
  }

  private static void send(Committer committer, int number) throws IOException {
    committer.commit(List.of(new Operation(add(ORDERS, number))));
  }

  /**
   * Each client sends four messages, or stops at a failure. Returns the keys that were answered.
   */
  private static List<String> sendFromThreeClients(Committer committer) throws Exception {
    List<String> answered = new CopyOnWriteArrayList<>();
    List<Callable<Void>> clients = new ArrayList<>();
    for (int first : List.of(10, 20, 30)) {
      clients.add(
          () -> {
            for (int number = first; number < first + 4; number++) {
              send(committer, number);
              answered.add(key(number));
            }
            return null;
          });
    }
    ExecutorService threads = Executors.newCachedThreadPool();
    threads.invokeAll(clients);
    threads.shutdown();
    return answered;
  }
}

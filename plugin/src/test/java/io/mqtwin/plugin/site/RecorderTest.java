package io.mqtwin.plugin.site;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.delete;
import static io.mqtwin.plugin.rig.Events.key;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.update;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import io.mqtwin.plugin.store.InternalRecords;
import java.io.IOException;
import java.util.List;
import org.junit.jupiter.api.Test;

/** A primary's commits: a change and its frame are both in the store, or neither is. */
final class RecorderTest {
  private static final String ORDERS = Workload.ORDERS;
  private static final String PRICES = Workload.PRICES;

  private final CapturedFrames kafka = new CapturedFrames();

  @RandomizedTest
  void theFramesDescribeTheStoreAfterACrashAtAnyWrite(long randomSeed) throws IOException {
    checkEveryCrash(new Workload(randomSeed, 3).thenRandom(30));
  }

  @Test
  void aCommitThatSpansFramesHasAllOfThemOrNoneAfterACrash() throws IOException {
    checkEveryCrash(new Workload(1, 0).thenLargeMessage());
  }

  @Test
  void anInterruptedChangeIsFinishedEvenIfTheRecoveryCrashesToo() throws Exception {
    Workload workload = new Workload(1, 3).then(delete(ORDERS));
    MemoryStore begun = Primary.unseeded(workload.initialStore(), "").store;
    Primary crashed = new Primary(begun.reopen(CrashPoint.before(2)));
    assertThrows(CrashPoint.Crash.class, () -> crashed.perform(workload.steps.get(0)));
    kafka.fetchFrom(crashed.recorder.outbox());
    assertTrue(crashed.store.exists(ORDERS));

    CrashPoint.forEach(
        2,
        point -> {
          MemoryStore store = crashed.store.reopen(point);
          try {
            new Primary(store);
          } catch (CrashPoint.Crash crash) {
            // The next start has to finish the change.
          }
          Primary primary = new Primary(store.reopen());
          assertEquals(workload.finalContents(), Contents.of(primary.store));
          assertFramesDescribeStore(workload, primary, kafka);
          assertEquals(0, primary.store.count(Destinations.INTENT));
        });
  }

  @Test
  void anOutboxFromWhichAStockBrokerTookAFrameStillTellsItsAgeAndShipsNothing() throws Exception {
    Primary before = Primary.unseeded(new MemoryStore(), "");
    write(before.store, create(ORDERS));
    before.perform(List.of(add(ORDERS, 1)));
    before.perform(List.of(add(ORDERS, 2)));
    write(before.store, InternalRecords.remove(Destinations.OUTBOX + 1, 1));

    Outbox outbox = new Primary(before.store.reopen()).recorder.outbox();

    assertEquals(2, outbox.unconfirmedEvents());
    assertEquals(0, outbox.ageMillis());
    assertThrows(Refusal.class, () -> kafka.fetchFrom(outbox));
  }

  @Test
  void anOperationThatChangesNothingIsNotRecorded() throws Exception {
    Primary primary = Primary.unseeded(new MemoryStore(), "");
    write(primary.store, add(ORDERS, 1), create(PRICES));

    primary.perform(List.of(add(ORDERS, 1), remove(ORDERS, 2), add(PRICES, 3)));
    primary.perform(List.of(add("queue://deleted", 4)));
    primary.perform(List.of(update(ORDERS, key(5), 99)));

    primary.ship(kafka);
    assertEquals(0, kafka.end());
    assertFalse(primary.store.exists("queue://deleted"));
  }

  @Test
  void aTopicsEventsNameTheHoldersAndTheAckThatFreesTheMessage() throws Exception {
    Primary primary = Primary.unseeded(new Workload(1, 0).initialStore(), "");

    primary.perform(List.of(add(PRICES, 1), remove(PRICES, key(1), "bob:all")));
    primary.perform(List.of(remove(PRICES, key(1), "ann:all")));

    primary.ship(kafka);
    List<Event> events = kafka.events();
    assertEquals(List.of("ann:all", "bob:all"), events.get(0).holders);
    assertFalse(events.get(1).gone);
    assertTrue(events.get(2).gone);
  }

  @Test
  void aDestinationOutOfScopeIsWrittenButNotRecorded() throws Exception {
    Primary primary = Primary.unseeded(new Workload(1, 0).initialStore(), "-" + ORDERS);

    primary.perform(List.of(add(ORDERS, 1), add(Workload.INVOICES, 2)));
    primary.perform(List.of(update(ORDERS, key(1), 99)));

    primary.ship(kafka);
    assertEquals(1, kafka.end());
    assertEquals(key(2), kafka.events().get(0).key);
    assertArrayEquals(update(ORDERS, key(1), 99).body, primary.store.read(ORDERS, key(1)).body);
    assertEquals(1, primary.recorder.state().number(SiteState.MIXED_COMMITS));
  }

  @Test
  void confirmedFramesLeaveTheStoreAndThePositionOutlivesThem() throws Exception {
    Primary primary = Primary.unseeded(new Workload(1, 0).initialStore(), "");
    primary.perform(List.of(add(ORDERS, 1), add(ORDERS, 2)));
    primary.ship(kafka);

    primary.recorder.runBackgroundWork();

    Primary restarted = new Primary(primary.store.reopen());
    assertEquals(0, restarted.store.count(Destinations.OUTBOX + 1));
    assertEquals(2, restarted.recorder.outbox().confirmed());
    assertEquals("offset 2", restarted.recorder.state().text(SiteState.BOOKMARK));
    restarted.perform(List.of(add(ORDERS, 3)));
    restarted.ship(kafka);
    assertEquals(3, kafka.end());
  }

  @Test
  void aConfirmationBeyondThePositionIsRefused() throws IOException {
    Outbox outbox = Primary.unseeded(new MemoryStore(), "").recorder.outbox();

    assertThrows(Refusal.class, () -> outbox.confirm(1, "offset 1"));
    assertEquals(0, outbox.confirmed());
  }

  @Test
  void aPurgeNeverLosesFramesWithoutMarkingTheSiteBroken() throws IOException {
    Primary before = Primary.unseeded(new Workload(1, 0).initialStore(), "");
    before.perform(List.of(add(ORDERS, 1)));

    CrashPoint.forEach(
        2,
        point -> {
          Primary crashing = new Primary(before.store.reopen(point));
          try {
            crashing.recorder.purge("the disk is full");
          } catch (CrashPoint.Crash crash) {
            // The restart below shows how far the purge came.
          }
          Primary primary = new Primary(crashing.store.reopen());
          primary.perform(List.of(add(ORDERS, 2)));
          boolean isBroken = primary.recorder.state().has(SiteState.BROKEN);
          assertTrue(isBroken || point.wasReached());
          assertEquals(isBroken ? 0 : 2, primary.store.count(Destinations.OUTBOX + 1));
          assertFalse(primary.recorder.outbox().hasConfirmed(1));
          assertEquals(2, primary.store.count(ORDERS));
        });
  }

  @Test
  void aStandbyTakesNoClientWork() throws IOException {
    Primary standby = new Primary(Standby.joining(new MemoryStore()).store);

    assertThrows(Refusal.class, () -> standby.perform(List.of(create(ORDERS))));
    assertThrows(Refusal.class, () -> standby.perform(List.of(add(ORDERS, 1))));
    assertEquals(List.of(), Contents.of(standby.store));
  }

  private static void checkEveryCrash(Workload workload) throws IOException {
    MemoryStore begun = Primary.unseeded(workload.initialStore(), "").store;
    CrashPoint.forEach(workload.steps.size(), point -> run(workload, begun.reopen(point)));
  }

  /** Makes every step. After a crash it restarts, and repeats the step unless that took effect. */
  private static void run(Workload workload, MemoryStore store) throws Exception {
    CapturedFrames kafka = new CapturedFrames();
    Primary primary = new Primary(store);
    for (int done = 0; done < workload.steps.size(); done++) {
      List<Event> step = workload.steps.get(done);
      try {
        if (done % 3 == 1) {
          primary.ship(kafka);
        }
        if (done % 4 == 1) {
          primary.recorder.trim(); // outlines follow if something was confirmed
        }
        primary.perform(step);
      } catch (CrashPoint.Crash crash) {
        kafka.fetchFrom(primary.recorder.outbox()); // capture may have read just before the crash
        primary = new Primary(primary.store.reopen());
        assertFramesDescribeStore(workload, primary, kafka);
        if (!Contents.of(primary.store).equals(workload.contentsAfter(done + 1))) {
          assertEquals(workload.contentsAfter(done), Contents.of(primary.store), "step " + done);
          primary.perform(step);
        }
      }
    }
    assertEquals(workload.finalContents(), Contents.of(primary.store));
    assertFramesDescribeStore(workload, primary, kafka);
  }

  private static void assertFramesDescribeStore(
      Workload workload, Primary primary, CapturedFrames kafka) throws Exception {
    kafka.fetchFrom(primary.recorder.outbox());
    MemoryStore copy = workload.initialStore();
    for (Event event : kafka.events()) {
      CapturedFrames.replay(event, copy);
    }
    assertEquals(Contents.of(primary.store), Contents.of(copy), "what the frames describe");
  }
}

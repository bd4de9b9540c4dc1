package io.mqtwin.plugin.site;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.delete;
import static io.mqtwin.plugin.rig.Events.key;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertIterableEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.FrameHeader;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

/** A seed that is copied while clients go on must leave a standby equal to the primary. */
final class SeederTest {
  private static final String INVOICES = Workload.INVOICES;
  private static final String ORDERS = Workload.ORDERS;
  private static final String PRICES = Workload.PRICES;

  /** More than a page, so that a page ends inside each destination. */
  private static final int BACKLOG = 300;

  private static final int STEPS_BETWEEN_PAGES = 3;

  private final CapturedFrames kafka = new CapturedFrames();

  @RandomizedTest
  void aStandbyEqualsThePrimaryAfterACrashAtAnyWriteOfTheSeed(long randomSeed) throws IOException {
    Workload workload = new Workload(randomSeed, BACKLOG);
    for (int page = 0; page < 3; page++) {
      workload.thenRandom(STEPS_BETWEEN_PAGES - 1).thenConsume();
    }
    MemoryStore begun = Primary.seeding(workload.initialStore(), "").store;

    CrashPoint.forEach(
        workload.steps.size(), point -> seed(workload, begun.reopen(point), STEPS_BETWEEN_PAGES));
  }

  @RandomizedTest
  void aStandbyEqualsThePrimaryAfterManyChangesBetweenPages(long randomSeed) throws Exception {
    Workload workload = new Workload(randomSeed, BACKLOG).thenRandom(120);

    seed(workload, Primary.seeding(workload.initialStore(), "").store, 30);
  }

  @Test
  void aLiveChangeIsRecordedOnlyWhereTheSeedHasPassed() throws Exception {
    Primary primary = Primary.seeding(new Workload(1, BACKLOG).initialStore(), "");
    primary.seedPage(kafka);
    long pageEnd = kafka.end();
    List<String> keys = Contents.keys(primary.store, INVOICES);
    String lastCopied = kafka.events().get((int) pageEnd - 1).key;
    String firstUncopied = keys.get(keys.indexOf(lastCopied) + 1);

    primary.perform(List.of(remove(INVOICES, lastCopied, ""), remove(INVOICES, firstUncopied, "")));
    primary.perform(List.of(add(INVOICES, 1001), add(ORDERS, 1002)));

    primary.ship(kafka);
    List<String> recorded =
        kafka.events().stream()
            .skip(pageEnd)
            .map(event -> event.kind + " " + event.key)
            .collect(Collectors.toList());
    assertEquals(List.of("REMOVE " + lastCopied, "AUDIT " + firstUncopied), recorded);
    primary.finishSeed(kafka);
    assertIterableEquals(Contents.of(primary.store), Contents.of(standbyOf(kafka).store));
  }

  @Test
  void aDestinationThatIsDeletedAndFilledAgainMidwayIsCopiedAgain() throws Exception {
    Primary primary = Primary.seeding(new Workload(1, BACKLOG).initialStore(), "");
    primary.seedPage(kafka);

    primary.perform(List.of(delete(INVOICES)));
    primary.perform(List.of(create(INVOICES)));
    primary.perform(List.of(add(INVOICES, 1001)));
    primary.finishSeed(kafka);

    Standby standby = standbyOf(kafka);
    assertEquals(List.of(key(1001)), Contents.keys(standby.store, INVOICES));
    assertIterableEquals(Contents.of(primary.store), Contents.of(standby.store));
  }

  @Test
  void aSeedEndsThoughClientsAddMoreThanAPageBetweenPages() throws Exception {
    Primary primary = Primary.seeding(new MemoryStore(), "");
    write(primary.store, create(ORDERS));
    int number = 0;

    for (int pages = 0; primary.recorder.isSeeding(); pages++) {
      assertTrue(pages < 5, "the seed does not catch up");
      List<Event> sends = new ArrayList<>();
      while (sends.size() < 2 * BACKLOG) {
        sends.add(add(ORDERS, ++number));
      }
      primary.perform(sends);
      primary.seedPage(kafka);
    }

    assertIterableEquals(Contents.of(primary.store), Contents.of(standbyOf(kafka).store));
  }

  @Test
  void aSeedReplacesWhatIsInScopeOnTheStandbyAndLeavesTheRest() throws Exception {
    Primary primary = Primary.seeding(new Workload(1, 2).initialStore(), "-" + ORDERS);
    primary.finishSeed(kafka);
    MemoryStore used = new MemoryStore();
    write(used, add(ORDERS, 1001), add(INVOICES, 1002), add("queue://stale", 1003));
    Standby standby = Standby.joining(used);

    standby.advance(kafka, kafka.end(), kafka.end());

    assertEquals(List.of(key(1001)), Contents.keys(used, ORDERS));
    assertEquals(Contents.keys(primary.store, INVOICES), Contents.keys(used, INVOICES));
    assertEquals(Contents.keys(primary.store, PRICES), Contents.keys(used, PRICES));
    assertFalse(used.exists("queue://stale"));
  }

  /** Alternates pages and steps. After a crash it restarts, and repeats a step that was lost. */
  private static void seed(Workload workload, MemoryStore store, int stepsBetweenPages)
      throws Exception {
    CapturedFrames kafka = new CapturedFrames();
    Primary primary = new Primary(store);
    int done = 0;
    int nextPageAt = 0;
    while (done < workload.steps.size() || primary.recorder.isSeeding()) {
      try {
        if (done >= nextPageAt || done == workload.steps.size()) {
          // Set first, so that after a crash clients come before the seed has resumed.
          nextPageAt = done + stepsBetweenPages;
          primary.seedPage(kafka);
        } else {
          primary.perform(workload.steps.get(done));
          done++;
        }
      } catch (CrashPoint.Crash crash) {
        kafka.fetchFrom(primary.recorder.outbox());
        primary = new Primary(primary.store.reopen());
        List<String> contents = Contents.of(primary.store);
        done += contents.equals(workload.contentsAfter(done)) ? 0 : 1;
        assertIterableEquals(workload.contentsAfter(done), contents);
      }
    }
    kafka.fetchFrom(primary.recorder.outbox());

    Standby standby = standbyOf(kafka);
    assertIterableEquals(workload.finalContents(), Contents.of(standby.store));
    assertFalse(standby.recorder.state().has(SiteState.LOADING_SEED));
    assertEquals(0, standby.recorder.state().number("unknown_removes"));
    assertNoFrameIsWholeBeforeTheSeedEnds(kafka);
  }

  private static void assertNoFrameIsWholeBeforeTheSeedEnds(CapturedFrames kafka)
      throws IOException {
    List<Event> ends = kafka.events();
    ends.removeIf(event -> event.kind != Event.Kind.SEEDED);
    assertEquals(1, ends.size());
    for (Frame frame : kafka.frames()) {
      assertEquals(frame.last >= ends.get(0).sequence, new FrameHeader(frame).whole);
    }
  }

  private static Standby standbyOf(CapturedFrames kafka) throws IOException {
    Standby standby = Standby.joining(new MemoryStore());
    standby.advance(kafka, kafka.end(), kafka.end());
    return standby;
  }
}

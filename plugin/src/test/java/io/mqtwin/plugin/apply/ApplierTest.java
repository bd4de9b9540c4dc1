package io.mqtwin.plugin.apply;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.isTransactional;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import io.mqtwin.plugin.site.Primary;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.site.Standby;
import java.io.IOException;
import java.util.List;
import java.util.TreeMap;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A standby applies each event exactly once, and its position always says what it contains. */
final class ApplierTest {
  private static final String ORDERS = Workload.ORDERS;

  private final CapturedFrames kafka = new CapturedFrames();

  /** The primary's contents at the end of each range. */
  private final TreeMap<Long, List<String>> ranges = new TreeMap<>();

  private Primary primary;

  @RandomizedTest
  void thePositionMatchesTheContentsAfterACrashAtAnyWrite(long randomSeed) throws Exception {
    record(new Workload(randomSeed, 3).thenRandom(30));

    checkEveryCrash(5);
  }

  @ParameterizedTest(name = "parts of {0} events")
  @ValueSource(ints = {1, 3, 100})
  void piecesAreJoinedAfterACrashAtAnyWrite(int partEvents) throws Exception {
    record(new Workload(1, 0).thenLargeMessage());

    checkEveryCrash(partEvents);
  }

  @Test
  void aRepeatedPartDoesNothing() throws Exception {
    Standby standby = seededStandby();
    Position start = standby.position();
    long added = commit(add(ORDERS, 1));
    SegmentPart first = Standby.part(start, added, added, kafka.covering(start.sequence, added));
    assertTrue(standby.apply(first));
    long removed = commit(remove(ORDERS, 1));
    standby.advance(kafka, removed, removed);

    assertFalse(readOnly(standby).apply(first));
  }

  @Test
  void aPartThatSkipsAheadIsRefused() throws Exception {
    Standby standby = seededStandby();
    long skipped = commit(add(ORDERS, 1));
    long end = commit(add(ORDERS, 2));
    SegmentPart part =
        Standby.part(new Position(1, skipped), end, end, kafka.covering(skipped, end));

    assertThrows(Refusal.class, () -> readOnly(standby).apply(part));
  }

  @Test
  void aPartThatLacksAFrameIsRefused() throws Exception {
    Position start = seededStandby().position();
    long middle = commit(add(ORDERS, 1));
    long end = commit(add(ORDERS, 2));

    assertThrows(Refusal.class, () -> Standby.part(start, end, end, kafka.covering(middle, end)));
    assertThrows(Refusal.class, () -> Standby.part(start, end, end, kafka.covering(0, middle)));
  }

  @Test
  void onlyAnUnbrokenStandbyOfTheSameGroupApplies() throws Exception {
    Standby standby = seededStandby();
    SiteState state = standby.recorder.state();
    long end = commit(add(ORDERS, 1));

    for (SiteState unfit :
        List.of(
            state.with(SiteState.ROLE, Role.FENCED.word),
            state.with(SiteState.GROUP, "another"),
            state.with(SiteState.BROKEN, "the broker ran without the plugin"))) {
      standby.recorder.save(unfit);
      assertThrows(Refusal.class, () -> readOnly(standby).advance(kafka, end, end));
    }
  }

  @Test
  void aRemoveOfAnAbsentMessageIsCounted() throws Exception {
    Standby standby = seededStandby();
    write(primary.store, add(ORDERS, 1));
    long end = commit(remove(ORDERS, 1));

    standby.advance(kafka, end, end);

    assertEquals(1, standby.recorder.state().number("unknown_removes"));
    assertEquals(end, standby.position().sequence);
  }

  /** Runs a primary through its seed and a workload. A range ends after every fourth step. */
  private void record(Workload workload) throws Exception {
    primary = Primary.seeding(workload.initialStore(), "");
    primary.finishSeed(kafka);
    for (int done = 0; done < workload.steps.size(); done++) {
      if (done % 4 == 0) {
        primary.ship(kafka);
        ranges.put(kafka.end(), workload.contentsAfter(done));
      }
      primary.perform(workload.steps.get(done));
    }
    primary.ship(kafka);
    ranges.put(kafka.end(), workload.finalContents());
  }

  private void checkEveryCrash(int partEvents) throws IOException {
    MemoryStore used = new MemoryStore();
    write(used, add(ORDERS, 1001), add("queue://stale", 1002));
    Standby.joining(used);
    List<Event> events = kafka.events();

    CrashPoint.forEach(
        ranges.size(),
        point -> {
          Standby standby = new Standby(used.reopen(point));
          while (standby.position().sequence < kafka.end()) {
            long until = ranges.higherKey(standby.position().sequence);
            long to = Math.min(standby.position().sequence + partEvents, until);
            try {
              standby.advance(kafka, to, until);
            } catch (CrashPoint.Crash crash) {
              standby = new Standby(standby.store.reopen());
              assertContentsMatchPosition(standby, events, Contents.of(used));
            }
          }
          assertEquals(ranges.lastEntry().getValue(), Contents.of(standby.store));
          assertFalse(standby.recorder.state().isDirty());
          assertEquals(0, standby.recorder.state().number("unknown_removes"));
          assertEquals(0, standby.store.count(Destinations.PIECES));
        });
  }

  private void assertContentsMatchPosition(Standby standby, List<Event> events, List<String> own)
      throws IOException {
    long position = standby.position().sequence;
    List<String> contents = Contents.of(standby.store);
    if (!standby.recorder.state().isDirty()) {
      // The standby could be promoted here, so it must be in a state that the primary had.
      assertEquals(position == 0 ? own : ranges.get(position), contents, "at " + position);
      return;
    }
    if (position == 0) {
      assertTrue(own.containsAll(contents), "the seed has only begun to delete");
      return;
    }
    MemoryStore expected = new MemoryStore();
    for (Event event : events) {
      if (event.sequence > position) {
        // A change that cannot share a transaction with the position may be ahead of it.
        if (!isTransactional(event) && !contents.equals(Contents.of(expected))) {
          CapturedFrames.replay(event, expected);
        }
        break;
      }
      CapturedFrames.replay(event, expected);
    }
    assertEquals(Contents.of(expected), contents, "at " + position);
  }

  private Standby seededStandby() throws Exception {
    record(new Workload(1, 0));
    Standby standby = Standby.joining(new MemoryStore());
    standby.advance(kafka, kafka.end(), kafka.end());
    return standby;
  }

  /** Returns the primary's sequence after the commit. */
  private long commit(Event event) throws Exception {
    primary.perform(List.of(event));
    primary.ship(kafka);
    return kafka.end();
  }

  /** The same standby on a store that fails any write, to show that nothing is changed. */
  private static Standby readOnly(Standby standby) throws IOException {
    return new Standby(standby.store.reopen(CrashPoint.before(1)));
  }
}

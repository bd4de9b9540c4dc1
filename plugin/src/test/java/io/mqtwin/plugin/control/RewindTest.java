package io.mqtwin.plugin.control;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.delete;
import static io.mqtwin.plugin.rig.Events.remove;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.Events;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.site.Primary;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The stranded commits here added message 3, and removed message 1. */
final class RewindTest {
  private static final String QUEUE = "queue://orders";

  private final List<EmbeddedSite> started = new ArrayList<>();

  @AfterEach
  void stopBrokers() throws Exception {
    for (EmbeddedSite site : started) {
      site.stop();
    }
    started.clear();
  }

  @Test
  void aCrashAtAnyWriteLeavesTheOutboxAndShowsWhetherTheStoreHasChanged() throws IOException {
    MemoryStore initial = fenced();
    CrashPoint.forEach(
        1,
        point -> {
          MemoryStore store = initial.reopen(point);
          try {
            rewind(start(store), false);
          } catch (IOException failure) {
            assertTrue(point.wasReached(), "failed without a crash: " + failure);
          }

          EmbeddedSite restarted = start(store.reopen());
          if (restarted.state().role == Role.FENCED) {
            boolean isUnchanged = Contents.of(restarted.store).equals(Contents.of(initial));
            assertTrue(isUnchanged || restarted.state().isDirty());
            CapturedFrames stranded = new CapturedFrames();
            stranded.fetchFrom(restarted.site.recorder().outbox());
            assertEquals(2, stranded.end());
            rewind(restarted, restarted.state().isDirty());
          }
          SiteState state = restarted.state();
          assertEquals(Role.STANDBY, state.role);
          assertEquals("1:0 2:5", state.text("position") + " " + state.text("dirty_until"));
          assertEquals(Contents.of(atTheCut()), Contents.of(restarted.store));
          stopBrokers();
        });
  }

  @Test
  void ofTwoRewindsAtOnceOnlyTheLaterGoesOn() throws Exception {
    EmbeddedSite east = start(fenced());
    east.roles.rewind(part("first", 0, true, false, delete(QUEUE)));

    assertThrows(Refusal.class, () -> east.roles.rewind(part("unaware", 0, false, false)));
    assertThrows(Refusal.class, () -> east.roles.rewind(part("first", 2, false, false)));
    east.roles.rewind(part("later", 0, true, true, delete(QUEUE)));
    assertThrows(Refusal.class, () -> east.roles.rewind(part("first", 1, false, false)));
    assertEquals(Role.FENCED, east.state().role);
  }

  @Test
  void aHalfRewoundSiteNeitherStandsDownNorOpens() throws Exception {
    EmbeddedSite east = start(fenced());
    east.roles.rewind(part("first", 0, true, false, remove(QUEUE, 3)));
    Request request =
        new Request(
            "test", Map.of("group", Primary.GROUP, "at", "1:2", "force", "false"), List.of());

    assertThrows(Refusal.class, () -> east.roles.standDown(request));
    assertThrows(Refusal.class, () -> east.roles.release(request));
  }

  @Test
  void aPrimaryIsNotRewound() throws Exception {
    EmbeddedSite east = start(primary().store);

    assertThrows(Refusal.class, () -> rewind(east, true));
    assertFalse(east.state().isDirty());
  }

  private static void rewind(EmbeddedSite site, boolean resumes) throws Exception {
    site.roles.rewind(part("token", 0, true, resumes, delete(QUEUE), create(QUEUE), add(QUEUE, 1)));
    site.roles.rewind(part("token", 1, false, resumes, add(QUEUE, 2)));
  }

  private static Request part(
      String token, int number, boolean more, boolean resumes, Event... events) throws IOException {
    List<byte[]> records = new ArrayList<>();
    Frame.Head start = new Frame.Head(new Position(1, 0), new byte[32], 0);
    Framer framer = new Framer(start, Primary.GROUP, "", false, frame -> records.add(frame.bytes));
    for (Event event : events) {
      framer.append(event);
    }
    framer.finish();
    return new Request(
        "rewind",
        Map.of(
            "group",
            Primary.GROUP,
            "at",
            "1:2",
            "cut",
            "1:0",
            "until",
            "2:5",
            "token",
            token,
            "part",
            "" + number,
            "more",
            "" + more,
            "resumes",
            "" + resumes),
        records);
  }

  private EmbeddedSite start(MemoryStore store) throws Exception {
    EmbeddedSite site = new EmbeddedSite(store);
    started.add(site);
    return site;
  }

  private static MemoryStore atTheCut() throws IOException {
    MemoryStore store = new MemoryStore();
    Events.write(store, create(QUEUE), add(QUEUE, 1), add(QUEUE, 2));
    return store;
  }

  private static Primary primary() throws IOException {
    Primary primary = Primary.unseeded(atTheCut(), "");
    primary.perform(List.of(add(QUEUE, 3)));
    primary.perform(List.of(remove(QUEUE, 1)));
    return primary;
  }

  private static MemoryStore fenced() throws IOException {
    Primary primary = primary();
    primary.recorder.save(primary.recorder.state().with(SiteState.ROLE, Role.FENCED.word));
    return primary.store;
  }
}

package io.mqtwin.plugin.apply;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.BodyCipher;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.KeyFolder;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.Events;
import io.mqtwin.plugin.rig.Keys;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.Workload;
import io.mqtwin.plugin.site.Primary;
import io.mqtwin.plugin.site.SafeguardRules;
import io.mqtwin.plugin.site.Standby;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** From a primary's recorder to a standby's store, with a key in force. */
final class EncryptionTest {
  private final CapturedFrames kafka = new CapturedFrames();

  @TempDir Path folder;
  private Workload workload;
  private Primary primary;
  private String first;

  @BeforeEach
  void seed() throws Exception {
    first = Keys.write(folder, 1);
    workload = new Workload(1, 5).thenRandom(60).thenLargeMessage();
    primary = new Primary(workload.initialStore(), new KeyFolder(folder));
    primary.recorder.beginRole(Primary.FIRST_STATE.with(SafeguardRules.KEY, first), true);
    primary.finishSeed(kafka);
  }

  @Test
  void everyBodyIsEncryptedAcrossARotationAndTheStandbyEqualsThePrimary() throws Exception {
    String second = Keys.write(folder, 2);
    for (List<Event> step : workload.steps) {
      if (step == workload.steps.get(30)) {
        primary.recorder.amend(primary.recorder.state().with(SafeguardRules.KEY, second));
      }
      primary.perform(step);
      primary.ship(kafka);
    }

    Set<String> used = new HashSet<>();
    for (Event event : kafka.events()) {
      if (event.body.length > 0) {
        used.add(BodyCipher.keyOf(event.body));
      }
    }
    assertEquals(Set.of(first, second), used);
    Standby standby = standbyWith(new KeyFolder(folder));
    standby.advance(kafka, kafka.end(), kafka.end());
    assertEquals(workload.finalContents(), Contents.of(standby.store));
  }

  @Test
  void aStandbyWithoutTheKeyStoresNoBodyAndCannotBePromoted() throws Exception {
    Standby standby = standbyWith(Keys.NONE);

    Refusal refusal =
        assertThrows(Refusal.class, () -> standby.advance(kafka, kafka.end(), kafka.end()));

    assertTrue(refusal.getMessage().contains(first));
    assertEquals(0, standby.store.count(Workload.ORDERS));
    assertTrue(standby.recorder.state().isDirty());
  }

  @Test
  void aPlainBodyAfterEncryptedOnesIsRefused() throws Exception {
    Standby standby = standbyWith(new KeyFolder(folder));
    standby.advance(kafka, kafka.end(), kafka.end());
    List<byte[]> forged = new ArrayList<>();
    Framer framer =
        new Framer(
            primary.recorder.outbox().head(),
            Primary.GROUP,
            "east",
            false,
            it -> forged.add(it.bytes));
    Event add = Events.add(Workload.ORDERS, 9999);
    framer.append(add);
    long end = framer.finish().position.sequence;

    assertThrows(
        Refusal.class, () -> standby.apply(Standby.part(standby.position(), end, end, forged)));
    assertFalse(Contents.keys(standby.store, Workload.ORDERS).contains(add.key));
  }

  @Test
  void aPrimaryNeitherStartsWithoutItsKeyNorGivesItUp() {
    assertThrows(Refusal.class, () -> new Primary(primary.store.reopen()));
    assertThrows(
        Refusal.class,
        () -> primary.recorder.amend(primary.recorder.state().without(SafeguardRules.KEY)));
  }

  private static Standby standbyWith(KeyFolder keys) throws IOException {
    return new Standby(Standby.joining(new MemoryStore()).store.reopen(), keys);
  }
}

package io.mqtwin.plugin.site;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.remove;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.KahaDbFiles;
import io.mqtwin.plugin.rig.Keys;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A primary on KahaDB's real files, whose newest frames are on disk only as outlines. */
final class OutlinesTest {
  private static final String ORDERS = Workload.ORDERS;
  private static final String RECORDS = Destinations.OUTBOX + 1;

  @TempDir Path folder;

  private final CapturedFrames kafka = new CapturedFrames();
  private KahaDbFiles files;
  private Store store;
  private Recorder recorder;

  @AfterEach
  void stop() throws Exception {
    files.adapter.stop();
  }

  @RandomizedTest
  void aCrashLosesNoFrameThoughKahaDbDeletesTheFilesOfConsumedMessages(long randomSeed)
      throws Exception {
    beginOutlining(KahaDbFiles.JOURNAL_FILE_BYTES);
    Random random = new Random(randomSeed);
    int recovered = 0;
    for (int number = 2; number < 240; number += 2) {
      int bytes = new int[] {0, 100, 100, 5000, 40_000}[random.nextInt(5)];
      commit(add(ORDERS, number, bytes), add(ORDERS, number + 1, random.nextInt(bytes + 1)));
      commit(remove(ORDERS, number), remove(ORDERS, number - 1));
      int roll = random.nextInt(12);
      if (roll < 3) {
        ship();
      }
      if (roll == 0 || roll == 1 || roll == 3) {
        recorder.trim();
      } else if (roll == 4) {
        recovered += recorder.outbox().outlines.bytes() > 0 ? 1 : 0;
        files.cleanUp();
        crash();
        ship();
        recorder.trim();
      }
    }
    assertTrue(recovered > 0, "no crash came while there were outlines");
    assertFramesDescribeStore();
  }

  @Test
  void aLargeBodyIsWrittenOnceAndItsPiecesAreMadeAgainAfterACrash() throws Exception {
    beginOutlining(4 << 20);
    int offset = files.adapter.getStore().getJournal().getLastAppendLocation().getOffset();

    commit(add(ORDERS, 2), add(ORDERS, 3, 1_000_000), add(ORDERS, 4));
    commit(remove(ORDERS, 3));

    int end = files.adapter.getStore().getJournal().getLastAppendLocation().getOffset();
    assertTrue(end - offset < 1_010_000, end - offset + " bytes were written");
    assertTrue(recorder.outbox().bytes() > 1_000_000);
    kafka.fetchFrom(recorder.outbox());
    crash();
    crash();
    assertFramesDescribeStore();
  }

  @Test
  void framesThatKafkaDoesNotConfirmBecomeRecords() throws Exception {
    beginOutlining(32 << 20);

    for (int number = 2; number < 14; number++) {
      commit(add(ORDERS, number, 1_000_000));
      assertTrue(recorder.outbox().outlines.bytes() <= Outlines.MAX_BYTES);
    }

    assertFalse(recorder.state().allowsOutlines());
    assertTrue(store.bytes(RECORDS) > 12_000_000);
    assertFramesDescribeStore();
  }

  @Test
  void anOrderlyStopLeavesRecordsAndAStateThatEveryReleaseReads() throws Exception {
    beginOutlining(KahaDbFiles.JOURNAL_FILE_BYTES);
    commit(add(ORDERS, 2));
    assertEquals(List.of("2", 0L), List.of(storedFormat(), store.count(RECORDS)));

    recorder.close();

    assertEquals(List.of("1", 1L), List.of(storedFormat(), store.count(RECORDS)));
    crash();
    assertFramesDescribeStore();
  }

  @Test
  void anIdlePrimaryEndsOutliningSoItsStopWritesNothing() throws Exception {
    beginOutlining(KahaDbFiles.JOURNAL_FILE_BYTES);

    recorder.runBackgroundWork();

    assertEquals("1", storedFormat());
  }

  @Test
  void outliningWaitsUntilEveryConfirmedRecordIsDeleted() throws Exception {
    beginOutlining(32 << 20);
    recorder.close();
    for (int number = 2; number < 2100; number++) {
      commit(add(ORDERS, number));
    }
    ship();

    recorder.trim();
    assertEquals("1", storedFormat());
    recorder.trim();
    assertEquals(List.of("2", 0L), List.of(storedFormat(), store.count(RECORDS)));
  }

  @Test
  void aCommitWhoseIndexUpdateFailsIsWholeAfterAnOrderlyStop() throws Exception {
    beginOutlining(KahaDbFiles.JOURNAL_FILE_BYTES);
    Store.Placed fails =
        (order, release) -> {
          throw new IllegalStateException("out of memory");
        };
    Event second = add(ORDERS, 3);
    List<Operation> operations =
        List.of(new Operation(add(ORDERS, 2)), new Operation(second, null, fails));

    assertThrows(IllegalStateException.class, () -> recorder.commit(List.of(operations)));
    files.adapter.stop();
    store = files.start();
    recorder = new Recorder(store, Keys.NO_CIPHER);

    assertEquals(3, Contents.keys(store, ORDERS).size());
    assertFramesDescribeStore();
  }

  private String storedFormat() throws IOException {
    return SiteState.load(store).text("format");
  }

  private void beginOutlining(int journalFileBytes) throws Exception {
    files = new KahaDbFiles(folder, adapter -> adapter.setJournalMaxFileLength(journalFileBytes));
    store = files.start();
    recorder = new Recorder(store, Keys.NO_CIPHER);
    recorder.beginRole(Primary.FIRST_STATE, false);
    recorder.change(create(ORDERS));
    commit(add(ORDERS, 1));
    ship();
    recorder.trim();
  }

  private void commit(Event... events) throws IOException {
    recorder.commit(List.of(Stream.of(events).map(Operation::new).collect(Collectors.toList())));
  }

  private void ship() throws Exception {
    kafka.fetchFrom(recorder.outbox());
    recorder.outbox().confirm(kafka.end(), "offset " + kafka.end());
  }

  private void crash() throws Exception {
    long sequence = recorder.outbox().head().position.sequence;
    files.kill();
    store = files.start();
    recorder = new Recorder(store, Keys.NO_CIPHER);
    assertEquals("", recorder.state().text(SiteState.BROKEN));
    assertEquals(sequence, recorder.outbox().head().position.sequence);
  }

  private void assertFramesDescribeStore() throws Exception {
    ship();
    MemoryStore copy = new MemoryStore();
    for (Event event : kafka.events()) {
      CapturedFrames.replay(event, copy);
    }
    assertEquals(Contents.of(store), Contents.of(copy));
  }
}

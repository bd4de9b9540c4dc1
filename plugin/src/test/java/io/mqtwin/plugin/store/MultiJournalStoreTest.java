package io.mqtwin.plugin.store;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

/** The commit across several journals, on in-memory ones that lose what they have not synced. */
final class MultiJournalStoreTest {
  private static final String ORDERS = Workload.ORDERS;
  private static final String INVOICES = Workload.INVOICES;
  private static final String REFUNDS = "queue://refunds";

  /** The first two span all journals. The last two leave out a journal, and stay inside one. */
  private static List<Event[]> batches() throws IOException {
    return List.of(
        new Event[] {add(ORDERS, 1), add(INVOICES, 2), add(REFUNDS, 3)},
        new Event[] {remove(ORDERS, 1), remove(INVOICES, 2), add(REFUNDS, 4)},
        new Event[] {add(ORDERS, 5), remove(REFUNDS, 3)},
        new Event[] {add(INVOICES, 6)});
  }

  @Test
  void aBatchIsInEveryJournalOrInNoneAfterACrashAndAnotherDuringRecovery() throws IOException {
    List<Event[]> batches = batches();
    MemoryStore model = new MemoryStore();
    write(model, create(ORDERS), create(INVOICES), create(REFUNDS));
    List<List<String>> expected = new ArrayList<>(List.of(Contents.of(model)));
    for (Event[] batch : batches) {
      write(model, batch);
      expected.add(Contents.of(model));
    }
    List<MemoryStore> initial = journalsWithAState();

    CrashPoint.forEach(
        14,
        point -> {
          List<MemoryStore> journals = reopen(initial, point);
          int done = writeUntilCrash(start(journals), batches);
          CrashPoint.forEach(
              0,
              second -> {
                Store store = startDespiteCrash(reopen(journals, second));
                int found = expected.indexOf(Contents.of(store));
                assertTrue(found == done || found == done + 1, "found " + Contents.of(store));
                assertEquals("", store.findBreakSince(Destinations.STATE));
                writeUntilCrash(store, batches.subList(found, batches.size()));
                assertEquals(Contents.of(model), Contents.of(store));
              });
        });
  }

  @Test
  void aJournalThatWasRestoredFromAnOlderCopyRaisesDoubt() throws IOException {
    List<MemoryStore> journals = journalsWithAState();
    MemoryStore backup = journals.get(1).reopen();
    write(start(journals), batches().get(0));

    Store restored = start(List.of(journals.get(0).reopen(), backup, journals.get(2).reopen()));

    assertNotEquals("", restored.findBreakSince(Destinations.STATE));
  }

  @Test
  void aStoreThatHasLostTheJournalWithTheSitesStateIsRefused() throws IOException {
    List<MemoryStore> journals = journalsWithAState();

    assertThrows(
        Refusal.class, () -> start(List.of(new MemoryStore(), journals.get(1), journals.get(2))));
  }

  private static List<MemoryStore> journalsWithAState() throws IOException {
    List<MemoryStore> journals = new ArrayList<>();
    for (String name : List.of("home", "orders", "invoices")) {
      journals.add(new MemoryStore(name, CrashPoint.never()));
    }
    Store store = start(journals);
    Store.Batch batch = store.begin();
    InternalRecords.replace(store, batch, Destinations.STATE, new byte[1]);
    batch.commit();
    write(store, create(ORDERS), create(INVOICES), create(REFUNDS)); // syncs every journal
    return journals;
  }

  private static Store start(List<MemoryStore> journals) throws IOException {
    List<String> queues = List.of(ORDERS, INVOICES);
    Store store =
        new MultiJournalStore(
            List.copyOf(journals),
            destination -> journals.get(1 + queues.indexOf(Destinations.nameOf(destination))));
    store.recover();
    return store;
  }

  /** Recovers as far as the journals' crash point allows, and then again on what that left. */
  private static Store startDespiteCrash(List<MemoryStore> journals) throws IOException {
    try {
      start(journals);
    } catch (CrashPoint.Crash crash) {
      // The next start has to finish the recovery.
    }
    return start(reopen(journals, CrashPoint.never()));
  }

  private static List<MemoryStore> reopen(List<MemoryStore> journals, CrashPoint point) {
    return journals.stream().map(journal -> journal.reopen(point)).collect(Collectors.toList());
  }

  /** Returns how many batches were committed. */
  private static int writeUntilCrash(Store store, List<Event[]> batches) throws IOException {
    for (int done = 0; done < batches.size(); done++) {
      try {
        write(store, batches.get(done));
      } catch (CrashPoint.Crash crash) {
        return done;
      }
    }
    return batches.size();
  }
}

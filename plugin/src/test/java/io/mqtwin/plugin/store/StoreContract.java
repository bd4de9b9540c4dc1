package io.mqtwin.plugin.store;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.delete;
import static io.mqtwin.plugin.rig.Events.isTransactional;
import static io.mqtwin.plugin.rig.Events.key;
import static io.mqtwin.plugin.rig.Events.prioritized;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.subscribe;
import static io.mqtwin.plugin.rig.Events.unsubscribe;
import static io.mqtwin.plugin.rig.Events.update;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/**
 * What the rest of the plugin relies on in a {@link Store}. To check a new kind of store, extend
 * this class.
 *
 * <p>The contract leaves open what the plugin does not rely on: whether a destination exists after
 * a remove from it while it was absent, or after an add to it that was rolled back, and what place
 * a repeated add is told. Hiding messages from cursors needs a broker, and is not checked here.
 */
abstract class StoreContract {
  private static final String QUEUE = Workload.ORDERS;
  private static final String OTHER_QUEUE = Workload.INVOICES;
  private static final String TOPIC = Workload.PRICES;
  private static final String ANN = "ann:all";
  private static final String BOB = "bob:all";

  private Store store;

  /** A started store that has never been used. */
  abstract Store openBlank() throws Exception;

  /** A started store with what the newest one would leave if its process were killed now. */
  abstract Store openAfterCrash() throws Exception;

  @BeforeEach
  void open() throws Exception {
    store = openBlank();
    store.recover();
  }

  @Test
  void readsOfAnAbsentDestinationFindNothingAndCreateNothing() throws IOException {
    for (String destination : List.of(QUEUE, TOPIC)) {
      assertEquals(0, store.count(destination));
      assertEquals(0, store.bytes(destination));
      assertEquals(List.of(), store.subscriptions(destination));
      assertEquals(List.of(), store.page(destination, -1, 10));
      assertNull(store.find(destination, key(1)));
      assertNull(store.read(destination, key(1)));
      assertNull(store.lastKey(destination));
      assertFalse(store.exists(destination));
    }
    assertEquals(Set.of(), store.destinations());
    assertTrue(store.isBlank());
  }

  @Test
  void anAddCreatesItsQueueAndIsReadBackAsItWasWritten() throws IOException {
    Event add = prioritized(QUEUE, 1, 7);
    write(store, add);

    Event stored = store.read(QUEUE, key(1));
    assertEquals(Event.Kind.ADD, stored.kind);
    assertEquals(List.of(QUEUE, key(1)), List.of(stored.destination, stored.key));
    assertArrayEquals(add.body, stored.body);
    assertEquals(7, stored.priority);
    assertTrue(stored.prioritized);
    assertEquals(List.of(), store.find(QUEUE, key(1)).holders);
    assertEquals(Set.of(QUEUE), store.destinations());
    assertEquals(1, store.count(QUEUE));
    assertTrue(store.bytes(QUEUE) >= add.body.length);
  }

  @Test
  void aRepeatedAddAndARemoveOfAnAbsentKeyChangeNothing() throws IOException {
    write(store, add(QUEUE, 1), add(QUEUE, 2));
    List<String> before = Contents.of(store);

    write(store, add(QUEUE, 1, 99), remove(QUEUE, 3));

    assertEquals(before, Contents.of(store));
    assertEquals(2, store.count(QUEUE));
  }

  @Test
  void aBatchTakesEffectInItsOwnOrderAndOnlyInTheDestinationsThatItNames() throws IOException {
    write(store, add(QUEUE, 1), add(QUEUE, 2), add(OTHER_QUEUE, 1), add(OTHER_QUEUE, 2));

    write(store, remove(QUEUE, 1), add(QUEUE, 1), add(QUEUE, 3), remove(QUEUE, 3));

    assertEquals(List.of(key(2), key(1)), Contents.keys(store, QUEUE));
    assertEquals(List.of(key(1), key(2)), Contents.keys(store, OTHER_QUEUE));
  }

  @Test
  void anOutlineGivesItsFrameAgainAfterACrashOnlyIfItsBatchCommitted() throws Exception {
    write(store, add(OTHER_QUEUE, 1));
    List<String> expected = new ArrayList<>();
    for (int number = 1; number <= 3; number++) {
      Store.Batch batch = store.begin();
      boolean commits = number == 2;
      Frame.Head head = new Frame.Head(new Position(1, number), new byte[32], 0);
      Framer.Sink outline =
          frame -> {
            assertEquals(store.keepsOutlines(), batch.outline(frame, OTHER_QUEUE));
            if (commits && store.keepsOutlines()) {
              expected.add(Arrays.toString(frame.bytes));
            }
          };
      Framer framer = new Framer(head, "orders", "east", false, outline);
      for (Event add : List.of(add(QUEUE, number, 300), add(QUEUE, number + 10, 0))) {
        batch.add(add, null);
        framer.append(add);
      }
      framer.finish();
      if (commits) {
        batch.commit();
      } else if (number == 1) {
        batch.rollback();
      }
    }
    write(store, remove(QUEUE, 2));
    crash();

    List<String> found = new ArrayList<>();
    store.readOutlines(OTHER_QUEUE, frame -> found.add(Arrays.toString(frame.bytes)));
    assertEquals(expected, found);
  }

  @Test
  void noReaderSeesABatchBeforeItCommitsOrAfterItRollsBack() throws Exception {
    write(store, add(QUEUE, 1), add(OTHER_QUEUE, 2));
    List<String> before = Contents.of(store);

    Store.Batch batch = store.begin();
    batch.remove(remove(QUEUE, 1));
    batch.add(add(OTHER_QUEUE, 3), null);
    assertEquals(before, Contents.of(store));
    batch.rollback();
    assertEquals(before, Contents.of(store));
    crash();
    assertEquals(before, Contents.of(store));
  }

  @Test
  void aCrashKeepsAllOfACommittedBatchAndNothingOfAnOpenOne() throws Exception {
    write(store, add(QUEUE, 1), add(OTHER_QUEUE, 2));
    write(store, remove(QUEUE, 1), add(OTHER_QUEUE, 1));
    Store.Batch open = store.begin();
    open.remove(remove(OTHER_QUEUE, 2));
    open.add(add(QUEUE, 2), null);
    write(store, add(QUEUE, 3)); // syncs what the open batch has written so far

    crash();

    assertEquals(List.of(key(3)), Contents.keys(store, QUEUE));
    assertEquals(List.of(key(2), key(1)), Contents.keys(store, OTHER_QUEUE));
  }

  @Test
  void eachNewMessageIsToldItsPlaceInOrder() throws IOException {
    List<Long> places = new ArrayList<>();
    Store.Batch batch = store.begin();
    for (int number : List.of(5, 3, 4)) {
      batch.add(
          add(QUEUE, number),
          (order, release) -> {
            places.add(order);
            release.run();
          });
    }
    batch.commit();

    assertEquals(List.of(orderOf(5), orderOf(3), orderOf(4)), places);
    assertTrue(orderOf(5) < orderOf(3) && orderOf(3) < orderOf(4));
  }

  @Test
  void pagesFollowTheOrderOfArrivalWhateverThePriority() throws IOException {
    int number = 0;
    for (int priority : List.of(0, 9, 4, 9, 0)) {
      write(store, prioritized(QUEUE, ++number, priority));
    }

    assertEquals(List.of(key(1), key(2)), Contents.keys(store.page(QUEUE, -1, 2)));
    assertEquals(List.of(key(3), key(4)), Contents.keys(store.page(QUEUE, orderOf(2), 2)));
    assertEquals(List.of(key(5)), Contents.keys(store.page(QUEUE, orderOf(4), 2)));
    assertEquals(List.of(), store.page(QUEUE, orderOf(5), 2));
    assertEquals(key(3), store.lastKey(QUEUE));
  }

  @Test
  void aPageGoesOnAfterAPlaceWhoseMessageHasGone() throws IOException {
    write(store, add(QUEUE, 1), add(QUEUE, 2));
    long place = orderOf(2);

    write(store, remove(QUEUE, 2));
    assertEquals(key(1), store.lastKey(QUEUE));
    write(store, add(QUEUE, 3));

    assertEquals(List.of(key(3)), Contents.keys(store.page(QUEUE, place, 10)));
  }

  @Test
  void anUpdateReplacesTheBodyInPlaceAndNeverAddsAMessage() throws IOException {
    write(store, add(QUEUE, 1), add(QUEUE, 2));
    Event update = update(QUEUE, key(1), 99);

    write(store, update, update, update(QUEUE, key(3), 99));

    assertEquals(List.of(key(1), key(2)), Contents.keys(store, QUEUE));
    assertArrayEquals(update.body, store.read(QUEUE, key(1)).body);
    assertEquals(Event.Kind.ADD, store.read(QUEUE, key(1)).kind);
  }

  @Test
  void anEmptyDestinationSurvivesACrashAndCreatingItAgainKeepsItsMessages() throws Exception {
    write(store, add(QUEUE, 1), create(QUEUE), create(OTHER_QUEUE), create(TOPIC));

    crash();

    assertEquals(List.of(OTHER_QUEUE, QUEUE, TOPIC), List.copyOf(store.destinations()));
    assertEquals(List.of(key(1)), Contents.keys(store, QUEUE));
    assertEquals(0, store.count(OTHER_QUEUE));
  }

  @Test
  void aDeleteTakesMessagesAndSubscriptionsAndLeavesAStoreThatIsNotBlank() throws Exception {
    write(store, subscribe(TOPIC, ANN), add(TOPIC, 1), add(QUEUE, 2));

    write(store, delete(TOPIC), delete(QUEUE), delete(QUEUE));
    crash();

    assertEquals(List.of(), Contents.of(store));
    assertFalse(store.isBlank());
    write(store, create(TOPIC), create(QUEUE));
    assertEquals(List.of(QUEUE, TOPIC), Contents.of(store));
  }

  @Test
  void aTopicKeepsAMessageForTheSubscriptionsThatItHadAtTheTime() throws IOException {
    write(store, create(TOPIC), add(TOPIC, 1));
    write(store, subscribe(TOPIC, ANN), add(TOPIC, 2), subscribe(TOPIC, BOB), add(TOPIC, 3));
    write(store, subscribe(TOPIC, BOB));

    assertNull(store.find(TOPIC, key(1)));
    assertEquals(Set.of(ANN), holdersOf(2));
    assertEquals(Set.of(ANN, BOB), holdersOf(3));
    assertEquals(2, store.subscriptions(TOPIC).size());
  }

  @Test
  void aRetroactiveSubscriptionAlsoHoldsTheMessagesThatAreStored() throws Exception {
    Event retroactive = subscribe(TOPIC, BOB);
    retroactive.retroactive = true;

    write(store, subscribe(TOPIC, ANN), add(TOPIC, 1), retroactive, retroactive);
    crash();

    assertEquals(Set.of(ANN, BOB), holdersOf(1));
    Event stored = store.subscriptions(TOPIC).get(1);
    assertEquals(BOB, stored.subscription);
    assertArrayEquals(retroactive.body, stored.body);
  }

  @Test
  void aTopicsMessageGoesWithTheAckOfItsLastHolder() throws IOException {
    write(store, subscribe(TOPIC, ANN), subscribe(TOPIC, BOB), add(TOPIC, 1));

    write(store, remove(TOPIC, key(1), ANN), remove(TOPIC, key(1), ANN));
    assertEquals(Set.of(BOB), holdersOf(1));
    write(store, remove(TOPIC, key(1), BOB));
    assertNull(store.find(TOPIC, key(1)));
    assertEquals(0, store.count(TOPIC));
  }

  @Test
  void anUnsubscribeReleasesItsMessagesAndTheLastOneTakesTheTopic() throws IOException {
    write(store, subscribe(TOPIC, ANN), add(TOPIC, 1), subscribe(TOPIC, BOB), add(TOPIC, 2));

    write(store, unsubscribe(TOPIC, ANN), unsubscribe(TOPIC, ANN));
    assertEquals(List.of(key(2)), Contents.keys(store, TOPIC));
    assertEquals(Set.of(BOB), holdersOf(2));
    write(store, unsubscribe(TOPIC, BOB), unsubscribe(TOPIC, BOB));
    assertFalse(store.exists(TOPIC));
  }

  @Test
  void aStoreThatOnlyThePluginWroteRaisesNoDoubtAfterACrash() throws Exception {
    assertNotEquals("", store.findBreakSince(Destinations.STATE));
    Store.Batch batch = store.begin();
    InternalRecords.replace(store, batch, Destinations.STATE, new byte[] {42});
    batch.commit();
    write(store, add(QUEUE, 1), add(OTHER_QUEUE, 2));
    store.tidy(List.of(Destinations.STATE));

    crash();

    assertEquals("", store.findBreakSince(Destinations.STATE));
    assertArrayEquals(new byte[] {42}, InternalRecords.only(store, Destinations.STATE));
  }

  @RandomizedTest
  void aRandomWorkloadLeavesWhatItLeavesInMemory(long randomSeed) throws Exception {
    Workload workload = new Workload(randomSeed, 0).thenRandom(60);
    write(store, create(QUEUE), create(OTHER_QUEUE), subscribe(TOPIC, ANN), subscribe(TOPIC, BOB));

    for (int done = 0; done < workload.steps.size(); done++) {
      List<Event> step = new ArrayList<>();
      for (Event event : workload.steps.get(done)) {
        if (!isTransactional(event) || store.exists(event.destination)) {
          step.add(event);
        }
      }
      write(store, step.toArray(new Event[0]));
      assertEquals(workload.contentsAfter(done + 1), Contents.of(store), "after step " + done);
    }
    crash();
    assertEquals(workload.finalContents(), Contents.of(store));
  }

  private void crash() throws Exception {
    store = openAfterCrash();
    store.recover();
  }

  private long orderOf(int number) throws IOException {
    return store.find(QUEUE, key(number)).order;
  }

  private Set<String> holdersOf(int number) throws IOException {
    return Set.copyOf(store.find(TOPIC, key(number)).holders);
  }
}

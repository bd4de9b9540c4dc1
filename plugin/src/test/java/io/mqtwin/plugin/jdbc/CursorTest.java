package io.mqtwin.plugin.jdbc;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.key;
import static io.mqtwin.plugin.rig.Events.prioritized;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.subscribe;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.mqtwin.plugin.rig.Delivery;
import io.mqtwin.plugin.store.Store;
import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.store.MessageStore;
import org.junit.jupiter.api.Test;

/** What the broker's cursors are given. */
class CursorTest extends OnADatabase {
  @Test
  void theHighestPriorityComesFirstEvenIfItArrivesLate() throws Exception {
    Store store = tables.start();
    write(store, prioritized(QUEUE, 1, 0), prioritized(QUEUE, 2, 5), prioritized(QUEUE, 3, 5));
    MessageStore queue = store.readers(null).queue(ORDERS);

    assertEquals(keys(2), Delivery.next(queue, 1));
    write(store, prioritized(QUEUE, 4, 6), add(QUEUE, 5, 100_000));
    assertEquals(keys(4, 3, 1, 5), Delivery.next(queue, 10));
    assertEquals(keys(), Delivery.next(queue, 10));
  }

  @Test
  void aCursorStopsBeforeAMessageThatIsNotReleased() throws Exception {
    Store store = tables.start();
    List<Runnable> releases = new ArrayList<>();
    Store.Batch batch = store.begin();
    batch.add(add(QUEUE, 1), null);
    batch.add(add(QUEUE, 2), (order, release) -> releases.add(release));
    batch.add(add(QUEUE, 3), null);
    batch.commit();
    MessageStore queue = store.readers(null).queue(ORDERS);

    assertEquals(keys(1), Delivery.next(queue, 10));
    releases.forEach(Runnable::run);
    assertEquals(keys(2, 3), Delivery.next(queue, 10));
  }

  @Test
  void aHiddenMessageComesOnceAfterARollback() throws Exception {
    Store store = tables.start();
    write(store, add(QUEUE, 1), add(QUEUE, 2), add(QUEUE, 3), add(QUEUE, 4));
    List<MessageAck> acks = List.of(ackOf(1), ackOf(4));
    store.hide(acks);
    MessageStore queue = store.readers(null).queue(ORDERS);

    assertEquals(2, queue.getMessageCount());
    assertEquals(keys(2), Delivery.next(queue, 1));
    store.reveal(acks, true);
    assertEquals(4, queue.getMessageCount());
    assertEquals(keys(1, 3, 4), Delivery.next(queue, 10));
  }

  @Test
  void anAckOutOfOrderTakesOnlyItsOwnMessage() throws Exception {
    Store store = tables.start();
    write(store, subscribe(TOPIC, ANN), subscribe(TOPIC, BOB));
    write(store, add(TOPIC, 1), add(TOPIC, 2), add(TOPIC, 3));

    write(store, remove(TOPIC, key(2), ANN));
    store.tidy(List.of());

    assertEquals(keys(1, 3), Delivery.all(tables.start().readers(null).topic(PRICES), ANN));
  }

  private static MessageAck ackOf(int number) {
    MessageAck ack = new MessageAck();
    ack.setDestination(ORDERS);
    ack.setMessageID(new MessageId(key(number)));
    ack.setConsumerId(new ConsumerId());
    ack.getConsumerId().setConnectionId("");
    return ack;
  }
}

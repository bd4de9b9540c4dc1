package io.mqtwin.plugin.jdbc;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.key;
import static io.mqtwin.plugin.rig.Events.prioritized;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.subscribe;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.Delivery;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.SubscriptionInfo;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The tables pass between the plugin and ActiveMQ's own JDBC store, in both directions. */
class StockBrokerTest extends OnADatabase {
  private static Message message(String destination, int number) throws IOException {
    Message message = OpenWire.unmarshal(add(destination, number).body, Message.class);
    message.setProperty("number", number);
    return message;
  }

  private static SubscriptionInfo subscription(String client, String selector) {
    SubscriptionInfo info = new SubscriptionInfo(client, "all");
    info.setDestination(PRICES);
    info.setSubscribedDestination(PRICES);
    info.setSelector(selector);
    return info;
  }

  @Test
  void aUsedDatabaseIsTakenOverAsItsClientsWouldFindIt() throws Exception {
    JDBCPersistenceAdapter stock = tables.startStock();
    MessageStore queue = stock.createQueueMessageStore(ORDERS);
    TopicMessageStore topic = stock.createTopicMessageStore(PRICES);
    topic.addSubscription(subscription("ann", null), false);
    topic.addSubscription(subscription("bob", "number = 2 OR number = 4"), false);
    for (int number = 1; number <= 4; number++) {
      queue.addMessage(new ConnectionContext(), message(QUEUE, number));
      topic.addMessage(new ConnectionContext(), message(TOPIC, number));
    }
    topic.acknowledge(
        new ConnectionContext(), "ann", "all", new MessageId(key(2)), new MessageAck());

    for (int starts = 0; starts < 2; starts++) {
      Store store = tables.start();
      assertFalse(store.isBlank());
      assertEquals(keys(1, 2, 3, 4), Contents.keys(store, QUEUE));
      assertEquals(keys(2, 3, 4), Contents.keys(store, TOPIC));
      TopicMessageStore reader = store.readers(null).topic(PRICES);
      assertEquals(keys(3, 4), Delivery.all(reader, ANN));
      assertEquals(keys(2, 4), Delivery.all(reader, BOB));
      assertEquals(2, reader.getMessageCount("bob", "all"));
      store.tidy(List.of());
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aStockBrokerLosesNothingAndRepeatsOnlyWhatWasAcknowledgedOutOfOrder(boolean isPrioritized)
      throws Exception {
    Store store = tables.start();
    write(store, create(QUEUE), subscribe(TOPIC, ANN), subscribe(TOPIC, BOB));
    store.readers(null).topic(PRICES).setPrioritizedMessages(isPrioritized);
    for (int number = 1; number <= 5; number++) {
      write(store, isPrioritized ? prioritized(TOPIC, number, 7) : add(TOPIC, number));
    }
    write(store, remove(TOPIC, key(1), ANN), remove(TOPIC, key(4), ANN));
    store.close();

    JDBCPersistenceAdapter stock = tables.startStock();
    for (int priority = 0; priority < 10; priority++) {
      stock.cleanup();
    }

    assertEquals(Set.of(ORDERS, PRICES), stock.getDestinations());
    TopicMessageStore topic = stock.createTopicMessageStore(PRICES);
    topic.setPrioritizedMessages(isPrioritized);
    assertEquals(keys(2, 3, 4, 5), Delivery.all(topic, ANN));
    assertEquals(keys(1, 2, 3, 4, 5), Delivery.all(topic, BOB));
    assertEquals(1, tables.count("MQTWIN_ACKED"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"send", "consume", "acknowledge"})
  void aWriteWithoutThePluginIsReportedUntilTheStateIsWrittenAgain(String what) throws Exception {
    Store store = tables.start();
    write(store, subscribe(TOPIC, ANN), add(TOPIC, 1), add(QUEUE, 1));
    writeState(store);
    JDBCPersistenceAdapter stock = tables.startStock();
    if (what.equals("send")) {
      stock.createQueueMessageStore(ORDERS).addMessage(new ConnectionContext(), message(QUEUE, 2));
    } else if (what.equals("consume")) {
      tables.execute("DELETE FROM ACTIVEMQ_MSGS WHERE CONTAINER = '" + QUEUE + "'");
    } else {
      stock
          .createTopicMessageStore(PRICES)
          .acknowledge(
              new ConnectionContext(), "ann", "all", new MessageId(key(1)), new MessageAck());
    }

    assertNotEquals("", tables.start().findBreakSince(Destinations.STATE));
    store = tables.start();
    assertNotEquals("", store.findBreakSince(Destinations.STATE));
    writeState(store);
    assertEquals("", tables.start().findBreakSince(Destinations.STATE));
  }

  private static void writeState(Store store) throws IOException {
    Store.Batch batch = store.begin();
    InternalRecords.replace(store, batch, Destinations.STATE, new byte[] {1});
    batch.commit();
  }

  @Test
  void aMessageThatIsStoredTwiceIsRefusedWithAStatementThatMendsIt() throws Exception {
    MessageStore queue = tables.startStock().createQueueMessageStore(ORDERS);
    for (int number : List.of(1, 2, 1)) {
      queue.addMessage(new ConnectionContext(), message(QUEUE, number));
    }

    String refusal = assertThrows(Refusal.class, tables::start).getMessage();

    tables.execute(refusal.substring(refusal.indexOf("DELETE FROM")));
    assertEquals(keys(1, 2), Contents.keys(tables.start(), QUEUE));
  }

  @Test
  void aTransactionThatAStockBrokerHasPreparedIsRefused() throws Exception {
    MessageStore queue = tables.startStock().createQueueMessageStore(ORDERS);
    queue.addMessage(new ConnectionContext(), message(QUEUE, 1));
    tables.execute("UPDATE ACTIVEMQ_MSGS SET XID = 'Kw=='");

    assertTrue(assertThrows(Refusal.class, tables::start).getMessage().contains("XA"));
  }
}

package io.mqtwin.plugin.jdbc;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.delete;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.subscribe;
import static io.mqtwin.plugin.rig.Events.update;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.store.Store;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

/** Whatever name KahaDB takes, a database takes too, and keeps apart from every other. */
class NamesTest extends OnADatabase {
  private static final List<String> NAMES =
      List.of(
          "orders",
          "Orders",
          "orders ",
          "ördérs",
          "订单😀",
          "'; DROP TABLE ACTIVEMQ_MSGS; --",
          "\\' OR 1=1 ? %_ $1",
          "nul\0in the middle",
          "x".repeat(300) + "1",
          "x".repeat(300) + "2",
          "😀".repeat(240),
          Names.fit("queue://" + "x".repeat(300) + "1", 250).substring("queue://".length()));

  @Test
  void asADestinationAClientIdOrAProducer() throws Exception {
    Store expected = new MemoryStore();
    Store store = tables.start();
    List<Event> events = new ArrayList<>();
    for (String name : NAMES) {
      Event fromThatProducer = update(QUEUE, "ID:" + name + ":1:1:1", 16);
      fromThatProducer.kind = Event.Kind.ADD;
      events.addAll(List.of(add("queue://" + name, 1), fromThatProducer));
      events.addAll(
          List.of(subscribe(TOPIC, name + ":" + name), subscribe("topic://" + name, ANN)));
    }
    events.add(add(TOPIC, 1));
    for (String name : List.of(NAMES.get(0), NAMES.get(8))) {
      events.add(remove(TOPIC, add(TOPIC, 1).key, name + ":" + name));
      events.add(remove(QUEUE, "ID:" + name + ":1:1:1", ""));
      events.add(delete("topic://" + name));
    }

    write(expected, events.toArray(new Event[0]));
    write(store, events.toArray(new Event[0]));

    assertEquals(Contents.of(expected), Contents.of(store));
    store.close();
    assertEquals(Contents.of(expected), Contents.of(tables.start()));
  }
}

package io.mqtwin.plugin.jdbc;

import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.isTransactional;
import static io.mqtwin.plugin.rig.Events.subscribe;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.Delivery;
import io.mqtwin.plugin.rig.KahaDbFiles;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import io.mqtwin.plugin.store.Readers;
import io.mqtwin.plugin.store.Store;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.TreeSet;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.TopicMessageStore;
import org.junit.jupiter.api.io.TempDir;

/** The same random events go through KahaDB and a database, and every answer must be the same. */
class AgainstKahaDbTest extends OnADatabase {
  private static final int STEPS = 250;

  @TempDir Path folder;

  @RandomizedTest
  void everyAnswerIsTheSameAfterEveryStepAndEveryCrash(long randomSeed) throws Exception {
    Random random = new Random(randomSeed);
    KahaDbFiles files = new KahaDbFiles(folder, adapter -> {});
    Store kahaDb = files.start();
    Store database = tables.start();
    List<List<Event>> steps = new ArrayList<>();
    steps.add(List.of(create(QUEUE), create(Workload.INVOICES)));
    steps.add(List.of(subscribe(TOPIC, ANN), subscribe(TOPIC, BOB)));
    Workload workload = new Workload(randomSeed, 0).thenLargeMessage().thenRandom(STEPS);
    steps.addAll(workload.steps);
    try {
      for (int done = 0; done < steps.size(); done++) {
        List<Event> step = new ArrayList<>(steps.get(done));

        for (Event event : steps.get(done)) {
          if (isTransactional(event) && !kahaDb.exists(event.destination)) {
            step.remove(event);
          }
        }
        if (random.nextBoolean()) {
          database.prefetch(step);
        }
        write(kahaDb, step.toArray(new Event[0]));
        write(database, step.toArray(new Event[0]));
        int roll = random.nextInt(30);
        if (roll == 0) {
          tables.kill();
          database = tables.start();
        } else if (roll < 8) {
          database.readers(null).topic(PRICES).setPrioritizedMessages(random.nextBoolean());
          database.tidy(List.of());
        }
        assertEquals(
            answersOf(kahaDb, kahaDb.readers(files.adapter), step),
            answersOf(database, database.readers(null), step),
            "after step " + done);
      }
    } finally {
      files.adapter.stop();
    }
  }

  /** Cursors are compared as sets, because KahaDB has three bands of priority, and JDBC ten. */
  private static List<Object> answersOf(Store store, Readers readers, List<Event> step)
      throws Exception {
    List<Object> answers = new ArrayList<>(Contents.of(store));
    for (Event event : step) {
      Store.Pending found = event.key.isEmpty() ? null : store.find(event.destination, event.key);
      answers.add(found == null ? "absent" : new TreeSet<>(found.holders));
    }
    for (String destination : store.destinations()) {
      answers.add(store.count(destination));
      answers.add(store.lastKey(destination));
      answers.add(store.bytes(destination) > 0);
    }
    if (store.exists(QUEUE)) {
      MessageStore queue = readers.queue(ORDERS);
      queue.resetBatching();
      answers.add(new TreeSet<>(Delivery.next(queue, 1000)));
    }
    for (Event subscribe : store.subscriptions(TOPIC)) {
      TopicMessageStore topic = readers.topic(PRICES);
      String[] name = subscribe.subscription.split(":");
      answers.add(topic.getMessageCount(name[0], name[1]));
    }
    return answers;
  }
}

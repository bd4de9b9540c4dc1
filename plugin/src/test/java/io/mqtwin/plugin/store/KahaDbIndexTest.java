package io.mqtwin.plugin.store;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.Events;
import io.mqtwin.plugin.rig.KahaDbFiles;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.io.TempDir;

/** Large transactions serialise each index page once. KahaDB must read those pages back. */
final class KahaDbIndexTest {
  private static final List<String> DESTINATIONS = List.of(Workload.ORDERS, Workload.PRICES);
  private static final String SUBSCRIPTION = "ann:all";

  @TempDir Path folder;

  private final MemoryStore model = new MemoryStore();
  private int newestNumber;

  @RandomizedTest
  void theIndexOnDiskHasEveryMessageAfterLargeTransactions(long randomSeed) throws Exception {
    Random random = new Random(randomSeed);
    KahaDbFiles files =
        new KahaDbFiles(
            folder,
            adapter -> {
              adapter.setEnableIndexPageCaching(randomSeed % 2 == 0);
              adapter.setIndexCacheSize(8);
              adapter.setIndexWriteBatchSize(16);
            });
    Store store = files.start();
    for (Store each : List.of(store, model)) {
      each.change(Events.subscribe(Workload.PRICES, SUBSCRIPTION));
    }
    for (int round = 0; round < 16; round++) {
      Event[] events = randomBatch(random, round == 11 ? 100 : round < 8 ? 20 : 50);
      Events.write(store, events);
      Events.write(model, events);
      if (round % 4 == 3) {
        files.cleanUp();
        files.adapter.stop();
        store = files.start();
        assertEquals(Contents.of(model), Contents.of(store), "round " + round);
      }
      for (Event event : events) {
        if (model.find(event.destination, event.key) == null) {
          assertNull(store.find(event.destination, event.key));
        } else {
          assertNotNull(store.find(event.destination, event.key));
        }
      }
      for (String destination : DESTINATIONS) {
        assertEquals(model.count(destination), store.count(destination));
      }
    }
    files.kill();
    assertEquals(Contents.of(model), Contents.of(files.start()));
    files.adapter.stop();
  }

  /** Runs of adds and removes. Some keys are far longer than others, so guesses of room fail. */
  private Event[] randomBatch(Random random, int percentRemoves) throws IOException {
    List<Event> events = new ArrayList<>();
    for (int run = 0; run < 6; run++) {
      String destination = DESTINATIONS.get(random.nextInt(2));
      int length = 1 + random.nextInt(200);
      if (random.nextInt(100) < percentRemoves) {
        List<String> keys = Contents.keys(model, destination);
        String holder = destination.equals(Workload.PRICES) ? SUBSCRIPTION : "";
        keys.stream()
            .skip(random.nextBoolean() ? 0 : random.nextInt(keys.size() + 1))
            .limit(length * 3)
            .forEach(key -> events.add(Events.remove(destination, key, holder)));
      } else {
        int padding = new int[] {1, 1, 40, 1500}[random.nextInt(4)];
        for (int count = 0; count < length; count++) {
          Event add = Events.prioritized(destination, ++newestNumber, random.nextInt(10));
          add.key = "ID:" + "h".repeat(1 + random.nextInt(padding)) + ":1:1:" + newestNumber;
          events.add(add);
        }
      }
    }
    return events.toArray(new Event[0]);
  }
}

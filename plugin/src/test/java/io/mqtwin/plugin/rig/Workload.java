package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;

/**
 * What clients do to a broker, as a list of steps. A step is one commit of adds and removes, or one
 * change of another kind.
 *
 * <p>The workload also makes each step directly on a store of its own, without any of the plugin's
 * logic. That store says what the plugin's store should contain.
 */
public final class Workload {
  public static final String INVOICES = "queue://invoices";
  public static final String ORDERS = "queue://orders";
  public static final String PRICES = "topic://prices";
  public static final List<String> SUBSCRIPTIONS = List.of("ann:all", "bob:all", "cy:all");

  private static final List<String> DESTINATIONS = List.of(INVOICES, ORDERS, PRICES);

  /** Too big for one frame, and so cut into four pieces. */
  private static final int LARGE_BYTES = 600_000;

  public final List<List<Event>> steps = new ArrayList<>();

  private final Random random;
  private final MemoryStore initial;
  private final MemoryStore model;
  private final List<List<String>> contents = new ArrayList<>();
  private int newestNumber;

  /** Starts from destinations that each have {@code backlog} messages. */
  public Workload(long randomSeed, int backlog) throws IOException {
    random = new Random(randomSeed);
    initial = new MemoryStore();
    for (String subscription : SUBSCRIPTIONS.subList(0, 2)) {
      initial.change(Events.subscribe(PRICES, subscription));
    }
    for (String destination : DESTINATIONS) {
      initial.change(Events.create(destination));
      for (int count = 0; count < backlog; count++) {
        Events.write(initial, Events.add(destination, ++newestNumber));
      }
    }
    for (int number = newestNumber; number > newestNumber - backlog; number -= 3) {
      Events.write(initial, Events.remove(PRICES, Events.key(number), pick(SUBSCRIPTIONS)));
    }
    model = initial.reopen();
    contents.add(Contents.of(model));
  }

  /** The seeds 1 and 2, or those that MQTWIN_RANDOM_SEEDS names, as in "7" or "1-500". */
  static LongStream randomSeeds() {
    String[] range = System.getenv().getOrDefault("MQTWIN_RANDOM_SEEDS", "1-2").split("-");
    return LongStream.rangeClosed(
        Long.parseLong(range[0]), Long.parseLong(range[range.length - 1]));
  }

  /** A store as it is before the first step. */
  public MemoryStore initialStore() {
    return initial.reopen();
  }

  /** The {@link Contents} once that many steps have been made. */
  public List<String> contentsAfter(int stepCount) {
    return contents.get(stepCount);
  }

  public List<String> finalContents() {
    return contentsAfter(steps.size());
  }

  public Workload then(Event... step) throws IOException {
    steps.add(List.of(step));
    for (Event event : step) {
      // The broker creates a destination before it sends to it, so such an add comes too late.
      if (event.kind != Event.Kind.ADD || model.exists(event.destination)) {
        Events.write(model, event);
      }
    }
    contents.add(Contents.of(model));
    return this;
  }

  /** Adds steps of every kind, among them repeated adds and removes of absent messages. */
  public Workload thenRandom(int stepCount) throws IOException {
    for (int count = 0; count < stepCount; count++) {
      String destination = pick(DESTINATIONS);
      if (!model.exists(destination) && random.nextInt(4) > 0) {
        then(Events.create(destination));
      } else if (random.nextInt(4) == 0) {
        then(randomChange(destination));
      } else {
        Event[] commit = new Event[1 + random.nextInt(4)];
        for (int index = 0; index < commit.length; index++) {
          commit[index] = randomOperation(pick(DESTINATIONS));
        }
        then(commit);
      }
    }
    return this;
  }

  /** Adds a commit that takes the oldest message of each destination, as consumers do. */
  public Workload thenConsume() throws IOException {
    List<Event> acks = new ArrayList<>();
    for (String destination : DESTINATIONS) {
      for (Store.Pending oldest : model.page(destination, -1, 1)) {
        String holder = oldest.holders.isEmpty() ? "" : pick(oldest.holders);
        acks.add(Events.remove(destination, oldest.key, holder));
      }
    }
    return acks.isEmpty() ? this : then(acks.toArray(new Event[0]));
  }

  /** Adds a commit and an update that each span frames, and the commit that removes the message. */
  public Workload thenLargeMessage() throws IOException {
    int large = ++newestNumber;
    then(Events.create(ORDERS));
    then(Events.add(ORDERS, large, LARGE_BYTES), Events.add(ORDERS, ++newestNumber));
    then(Events.update(ORDERS, Events.key(large), LARGE_BYTES + 1));
    return then(Events.remove(ORDERS, large));
  }

  private Event randomOperation(String destination) throws IOException {
    int roll = random.nextInt(10);
    if (roll < 4) {
      return Events.add(destination, ++newestNumber);
    } else if (roll == 4) {
      return Events.prioritized(destination, ++newestNumber, random.nextInt(10));
    } else if (roll == 5) {
      return Events.add(destination, 1 + random.nextInt(newestNumber + 1));
    }
    String subscription = Destinations.isTopic(destination) ? pick(SUBSCRIPTIONS) : "";
    return Events.remove(destination, randomKey(destination), subscription);
  }

  private Event randomChange(String destination) throws IOException {
    int roll = random.nextInt(10);
    if (roll == 0) {
      return Events.delete(destination);
    } else if (roll < 4) {
      Event subscribe = Events.subscribe(PRICES, pick(SUBSCRIPTIONS));
      subscribe.retroactive = random.nextBoolean();
      return subscribe;
    } else if (roll < 6) {
      return Events.unsubscribe(PRICES, pick(SUBSCRIPTIONS));
    }
    String key = randomKey(destination);
    int contentBytes = 17 + random.nextInt(50);
    Event stored = model.read(destination, key);
    return stored == null
        ? Events.update(destination, key, contentBytes)
        : Events.update(stored, contentBytes);
  }

  /** Mostly the key of a stored message; sometimes the newest key, wherever that message is. */
  private String randomKey(String destination) throws IOException {
    List<String> keys = Contents.keys(model, destination);
    return keys.isEmpty() || random.nextInt(5) == 0 ? Events.key(newestNumber) : pick(keys);
  }

  private String pick(List<String> choices) {
    return choices.get(random.nextInt(choices.size()));
  }
}

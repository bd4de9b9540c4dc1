package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.List;

/**
 * Reads a standby's store as the events that would make it again.
 *
 * <p>Replay goes on meanwhile, so that a rehearsal never adds to the lag. A message that replay
 * adds or removes during the reading may therefore be in the copy or not.
 */
final class StoreCopy {
  private static final int PAGE_MESSAGES = 500;

  interface Sink {
    void accept(Event event) throws IOException;
  }

  private StoreCopy() {}

  static long bytes(Store store) throws IOException {
    long bytes = 0;
    for (String name : store.destinations()) {
      bytes += Destinations.isLocal(name) ? 0 : store.bytes(name);
    }
    return bytes;
  }

  static void read(Store store, Sink sink) throws IOException {
    for (String name : store.destinations()) {
      if (!Destinations.isLocal(name)) {
        sink.accept(new Event(Event.Kind.CREATE, name, ""));
        for (Event subscribe : store.subscriptions(name)) {
          sink.accept(subscribe);
        }
        readMessages(store, name, sink);
      }
    }
  }

  /** Reads no more than the destination had at first, or producers could keep this going. */
  private static void readMessages(Store store, String name, Sink sink) throws IOException {
    long left = store.count(name);
    long order = -1;
    while (left > 0) {
      List<Store.Pending> page = store.page(name, order, (int) Math.min(left, PAGE_MESSAGES));
      for (Store.Pending pending : page) {
        Event add = store.read(name, pending.key);
        if (add != null && !(add.isOnTopic() && pending.holders.isEmpty())) {
          add.holders = pending.holders;
          sink.accept(add);
        }
        order = pending.order;
      }
      left = page.isEmpty() ? 0 : left - page.size();
    }
  }
}

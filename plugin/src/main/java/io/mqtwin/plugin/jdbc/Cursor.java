package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.atomic.AtomicLongArray;
import org.apache.activemq.command.Message;

/**
 * Walks through the messages of a destination or a subscription: the highest priority first, and
 * within it the oldest. The store's lock is held for each query, and not while the broker takes the
 * messages.
 */
final class Cursor {
  interface Taker {
    /** Returns false if it wants no more messages. */
    boolean take(Message message) throws Exception;
  }

  private static final int MAX_PAGE_ROWS = 256;

  private final JdbcStore store;
  private final String destination;

  /** Empty for all messages of the destination. */
  private final String subscription;

  private final Hidden hidden;

  /** For each priority, the id of the last message that the cursor has passed. */
  private final AtomicLongArray passed = new AtomicLongArray(Row.PRIORITIES);

  Cursor(JdbcStore store, String destination, String subscription, Hidden hidden) {
    this.store = store;
    this.destination = destination;
    this.subscription = subscription;
    this.hidden = hidden;
    moveTo(-1);
  }

  void moveTo(long id) {
    for (int band = 0; band < Row.PRIORITIES; band++) {
      passed.set(band, id);
    }
  }

  /** First offers the messages that a rollback has given back after the cursor had passed them. */
  void resume(int expected, Taker taker) throws Exception {
    for (String key; (key = hidden.takeReturned()) != null; ) {
      Store.Pending stored = store.find(destination, key);
      Event add = stored == null ? null : store.read(destination, key);
      if (add != null
          && stored.order <= passed.get(add.priority)
          && !taker.take(messageOf(add.body, stored.order))) {
        return;
      }
    }
    walk(expected, taker);
  }

  /** {@code expected} is about how many messages the taker wants. */
  void walk(int expected, Taker taker) throws Exception {
    int limit = Math.max(1, Math.min(expected, MAX_PAGE_ROWS));
    for (int band = Row.PRIORITIES - 1; band >= 0; band--) {
      List<Row> page;
      while ((page = nextPage(band, limit)) != null) {
        for (Row row : page) {
          byte[] body = row.body != null ? row.body : store.locked(open -> open.rows.bodyOf(row));
          Message message = body == null ? null : messageOf(body, row.id);
          passed.set(band, row.id);
          if (message != null
              && !hidden.contains(message.getMessageId().toProducerKey())
              && !taker.take(message)) {
            return;
          }
        }
      }
    }
  }

  /** Null at the end of the band. A page is empty if the search has to go on. */
  private List<Row> nextPage(int band, int limit) throws IOException {
    return store.locked(
        open -> {
          StoredDestination stored = store.stored(destination);
          Subscription holder = stored == null ? null : stored.subscriptions.get(subscription);
          if (stored == null || (holder == null && !subscription.isEmpty())) {
            return null;
          }
          long after = passed.get(band);
          long released = stored.firstUnreleased() - 1;
          long end =
              holder == null
                  ? released
                  : Math.min(released, open.rows.endOfSearch(holder, band, after));
          List<Row> page = open.rows.band(stored, holder, band, after, end, limit, true);
          if (page.isEmpty() && end < released) {
            passed.set(band, end);
            return page;
          }
          return page.isEmpty() ? null : page;
        });
  }

  private static Message messageOf(byte[] body, long id) throws IOException {
    Message message = OpenWire.unmarshal(body, Message.class);
    message.getMessageId().setFutureOrSequenceLong(id);
    return message;
  }
}

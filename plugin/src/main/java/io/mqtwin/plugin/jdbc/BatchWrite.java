package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * Turns one batch of adds and removes into a few statements. A message that comes and goes within
 * the batch is never written, and rows are deleted by id, so that a remove and a new add of the
 * same key cannot change places.
 */
final class BatchWrite {
  private static final String COLUMNS =
      " (ID, CONTAINER, MSGID_PROD, MSGID_SEQ, EXPIRATION, PRIORITY, MSG)";

  private final Catalog catalog;

  /** By key, the row as it is after the events so far; null if there is none. */
  private final Map<Key, Row> current;

  private final Map<Long, Object[]> inserted = new LinkedHashMap<>();
  private final List<Long> deleted = new ArrayList<>();
  private final List<Long> deletedFromTopics = new ArrayList<>();
  private final List<Object[]> acks = new ArrayList<>();
  private final Set<Long> gone = new HashSet<>();
  private final List<Runnable> placements = new ArrayList<>();

  BatchWrite(Catalog catalog, Map<Key, Row> current) {
    this.catalog = catalog;
    this.current = current;
  }

  void add(StoredDestination destination, Key key, Event event, Store.Placed placed) {
    boolean isUnwanted = destination.isTopic() && destination.subscriptions.isEmpty();
    if (isUnwanted || current.get(key) != null) {
      return;
    }
    int band = event.prioritized ? Math.max(0, Math.min(event.priority, Row.PRIORITIES - 1)) : 0;
    long id = ++catalog.lastId;
    Row row = new Row(id, key, band, event.prioritized, event.body.length);
    row.holders = new ArrayList<>(destination.subscriptions.values());
    current.put(key, row);
    catalog.added(destination, row);
    long expiration = Row.expiration(band, event.prioritized, event.expiry);
    inserted.put(
        id,
        new Object[] {id, key.container, key.producer, key.sequence, expiration, band, event.body});
    if (placed != null) {
      placements.add(
          () -> {
            destination.unreleased.add(id);
            placed.at(id, () -> destination.unreleased.remove(id));
          });
    }
  }

  void remove(StoredDestination destination, Key key, Event event) {
    Row row = current.get(key);
    if (row == null) {
      return;
    }
    if (destination.isTopic()) {
      Subscription holder = destination.subscriptions.get(event.subscription);
      if (!row.holders.remove(holder)) {
        return;
      }
      holder.count(row, -1);
      if (!row.holders.isEmpty()) {
        acks.add(new Object[] {row.id, holder.entry.id, row.band});
        catalog.withNewAcks.add(holder);
        return;
      }
    }
    current.put(key, null);
    catalog.removed(destination, row);
    gone.add(row.id);
    if (inserted.remove(row.id) == null) {
      deleted.add(row.id);
      if (destination.subscriptions.size() > 1) {
        deletedFromTopics.add(row.id);
      }
    }
  }

  void write(Session session, Tables tables) throws SQLException, IOException {
    if (session.delete(tables.messages, deleted) != deleted.size()) {
      throw new IOException("rows of " + tables.messages + " were deleted while the broker ran");
    }
    session.delete(tables.acked, deletedFromTopics);
    session.insert(tables.messages + COLUMNS, new ArrayList<>(inserted.values()));
    acks.removeIf(ack -> gone.contains(ack[0]));
    session.insert(tables.acked + " (ID, SUBSCRIPTION, PRIORITY)", acks);
  }

  /** Call after the commit, and before any cursor can read. */
  void place() {
    placements.forEach(Runnable::run);
  }
}

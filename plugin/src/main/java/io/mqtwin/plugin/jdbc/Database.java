package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;

/**
 * An open database of which this broker is the writer. Each method that writes is one transaction.
 * The caller holds the store's lock, and uses nothing here again after a failure.
 */
final class Database {
  /** How long a commit or a read may take, unless the adapter sets a {@code networkTimeout}. */
  private static final int SILENT_MILLIS = 60_000;

  /** For work that grows with a backlog. Each start would repeat it, so it must not time out. */
  private static final int SLOW_MILLIS = 3_600_000;

  private static final int MARKS_PER_TIDY = 100;

  final Schema schema;
  final Ledger ledger;
  final Catalog catalog;

  /** Reads on a connection of their own, where no transaction stays open. */
  final Rows rows;

  private final Session reader;
  private final Session writer;
  private final Tables tables;
  private final Marks marks;
  private final Changes changes;
  private final int silentMillis;

  /** The answers of the last {@link #prefetch} that no write has outdated. */
  private Map<Key, Row> prefetched = new HashMap<>();

  Database(JDBCPersistenceAdapter adapter, Session reader, Session writer, long neededBytes)
      throws SQLException, IOException {
    this.reader = reader;
    this.writer = writer;
    Dialect dialect = Dialect.of(reader.connection.getMetaData());
    for (Session session : List.of(reader, writer)) {
      session.connection.setAutoCommit(true);
      session.connection.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
      for (String setting : dialect.sessionSettings()) {
        session.execute(setting);
      }
    }
    tables = new Tables(adapter.getStatements());
    schema = new Schema(reader, dialect, tables, adapter.isCreateTablesOnStartup(), neededBytes);
    writer.execute(dialect.writerSetting());
    writer.connection.setAutoCommit(false);
    ledger = new Ledger(writer, tables, adapter.getMaxProducersToAudit());
    catalog = Adoption.open(writer, dialect, tables, ledger);
    rows = new Rows(reader, dialect, tables, catalog);
    Rows uncommitted = new Rows(writer, dialect, tables, catalog);
    marks = new Marks(writer, tables, catalog, uncommitted);
    changes = new Changes(writer, tables, schema, catalog, uncommitted, marks);
    silentMillis = adapter.getNetworkTimeout() > 0 ? adapter.getNetworkTimeout() : SILENT_MILLIS;
    reader.giveUpAfter(silentMillis);
    writer.giveUpAfter(silentMillis);
  }

  /** Null if the destination does not exist. */
  Key keyOf(String destination, String key) {
    StoredDestination stored = catalog.destinations.get(destination);
    return stored == null ? null : Key.of(stored.container, key);
  }

  Row find(Key key) throws SQLException, IOException {
    return prefetched.containsKey(key) ? prefetched.get(key) : rows.find(List.of(key)).get(key);
  }

  void prefetch(List<Event> events) throws SQLException, IOException {
    List<Key> keys = new ArrayList<>();
    for (Event event : events) {
      boolean isMessage = event.kind == Event.Kind.ADD || event.kind == Event.Kind.REMOVE;
      Key key = isMessage ? keyOf(event.destination, event.key) : null;
      if (key != null) {
        keys.add(key);
      }
    }
    prefetched = rows.find(keys);
  }

  /** {@code listeners} has an element for each event, which may be null. */
  void commit(List<Event> events, List<Store.Placed> listeners) throws SQLException, IOException {
    List<Key> keys = new ArrayList<>();
    List<Key> unknown = new ArrayList<>();
    Map<Key, Row> current = new HashMap<>();
    for (Event event : events) {
      if (event.kind == Event.Kind.ADD) {
        changes.create(event.destination);
      }
      Key key = keyOf(event.destination, event.key);
      keys.add(key);
      if (prefetched.containsKey(key)) {
        current.put(key, prefetched.remove(key));
      } else if (key != null && !current.containsKey(key)) {
        unknown.add(key);
      }
    }
    current.putAll(rows.find(unknown));
    BatchWrite write = new BatchWrite(catalog, current);
    for (int index = 0; index < events.size(); index++) {
      Event event = events.get(index);
      Key key = keys.get(index);
      if (event.kind == Event.Kind.ADD) {
        ledger.sent(Key.producerOf(event.key), key.sequence);
        write.add(catalog.byContainer.get(key.container), key, event, listeners.get(index));
      } else if (key != null) {
        write.remove(catalog.byContainer.get(key.container), key, event);
      }
    }
    write.write(writer, tables);
    commit();
    write.place();
  }

  void change(Event event, boolean isPrioritized) throws SQLException, IOException {
    StoredDestination changed = catalog.destinations.get(event.destination);
    if (changed != null && event.kind != Event.Kind.CREATE) {
      prefetched.keySet().removeIf(key -> key.container.equals(changed.container));
    }
    writer.giveUpAfter(SLOW_MILLIS);
    changes.make(event, isPrioritized);
    commit();
    writer.giveUpAfter(silentMillis);
  }

  /**
   * Brings some subscriptions' rows up to date for a stock broker, and returns true if more remain.
   * {@code policies} says, for topics that the broker has just loaded, if they are prioritized.
   */
  boolean tidy(Map<String, Boolean> policies) throws SQLException, IOException {
    if (policies.isEmpty() && catalog.withNewAcks.isEmpty()) {
      ledger.confirmWriter();
    } else {
      writer.giveUpAfter(SLOW_MILLIS);
      for (Map.Entry<String, Boolean> policy : policies.entrySet()) {
        reshape(catalog.destinations.get(policy.getKey()), policy.getValue());
      }
      for (Subscription subscription :
          catalog.withNewAcks.stream().limit(MARKS_PER_TIDY).toArray(Subscription[]::new)) {
        catalog.withNewAcks.remove(subscription);
        if (!marks.advance(subscription)) {
          catalog.withNewAcks.add(subscription);
        }
      }
      commit();
      writer.giveUpAfter(silentMillis);
    }
    reader.text("SELECT 1"); // or a firewall could drop the idle connection
    return !catalog.withNewAcks.isEmpty();
  }

  private void reshape(StoredDestination topic, boolean isPrioritized) throws SQLException {
    for (Subscription each :
        topic == null ? List.<Subscription>of() : topic.subscriptions.values()) {
      if (each.hasRowPerPriority != isPrioritized) {
        marks.reshape(each, isPrioritized);
      }
    }
  }

  private void commit() throws SQLException, IOException {
    ledger.commit(catalog);
    catalog.publish();
  }
}

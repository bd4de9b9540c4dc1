package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.SubscriptionInfo;

/** Fills a {@link Catalog} from the database, a page at a time. It writes nothing. */
final class Loader {
  interface Visitor {
    /** Gets each page of messages, with their holders. */
    void visit(List<Row> page) throws SQLException, IOException;
  }

  private static final int PAGE_ROWS = 4096;

  final Catalog catalog = new Catalog();

  /** The containers that have a placeholder row. */
  final Set<String> placeholders = new HashSet<>();

  /** The entries that name nothing any more. */
  final Map<List<String>, Entry> unusedEntries = new HashMap<>();

  /** The entries that were made up for subscriptions which have none in the database. */
  final List<Entry> newEntries = new ArrayList<>();

  final Rows rows;
  private final Session session;
  private final Tables tables;

  /** Reads the destinations that have rows in the table of marks, and their subscriptions. */
  Loader(Session session, Dialect dialect, Tables tables, long lastId)
      throws SQLException, IOException {
    this.session = session;
    this.tables = tables;
    rows = new Rows(session, dialect, tables, catalog);
    catalog.lastId = lastId;
    for (String sql :
        List.of(
            "SELECT MAX(ID) FROM " + tables.messages,
            "SELECT MAX(ID) FROM " + tables.entries,
            "SELECT MAX(LAST_ACKED_ID) FROM " + tables.marks)) {
      catalog.lastId = Math.max(catalog.lastId, session.query(sql, row -> row.getLong(1)).get(0));
    }
    for (Entry entry :
        session.query(
            "SELECT ID, CONTENT FROM " + tables.entries,
            row -> Entry.decode(row.getLong(1), row.getBytes(2)))) {
      unusedEntries.put(entry.columns, entry);
    }
    loadSubscriptions();
  }

  private void loadSubscriptions() throws SQLException, IOException {
    // ActiveMQ's own rows for the priorities above 0 may lack the selector.
    Map<List<String>, List<String>> columnsByName = new LinkedHashMap<>();
    Map<List<String>, TreeMap<Integer, Long>> marksByName = new HashMap<>();
    session.query(
        "SELECT CONTAINER, CLIENT_ID, SUB_NAME, SUB_DEST, SELECTOR, LAST_ACKED_ID, PRIORITY FROM "
            + tables.marks
            + " ORDER BY PRIORITY",
        row -> {
          StoredDestination destination = destinationOf(row.getString(1));
          int band = row.getInt(7);
          if (band == Marks.PLACEHOLDER || !destination.isTopic()) {
            return placeholders.add(destination.container);
          }
          List<String> columns =
              Subscription.columns(
                  row.getString(1),
                  row.getString(2),
                  row.getString(3),
                  row.getString(4),
                  row.getString(5));
          List<String> name = columns.subList(0, 3);
          columnsByName.putIfAbsent(name, columns);
          marksByName.computeIfAbsent(name, unused -> new TreeMap<>()).put(band, row.getLong(6));
          return true;
        });
    for (Map.Entry<List<String>, List<String>> each : columnsByName.entrySet()) {
      addSubscription(each.getValue(), marksByName.get(each.getKey()));
    }
  }

  private void addSubscription(List<String> columns, TreeMap<Integer, Long> marks)
      throws IOException {
    StoredDestination topic = destinationOf(columns.get(0));
    Entry entry = unusedEntries.remove(columns);
    if (entry == null) {
      entry = new Entry(++catalog.lastId, columns, OpenWire.marshal(infoOf(topic, columns)));
      newEntries.add(entry);
    }
    Subscription subscription = new Subscription(topic, entry);
    long first = marks.firstEntry().getValue();
    Arrays.setAll(subscription.marks, band -> marks.getOrDefault(band, first));
    subscription.hasRowPerPriority = marks.size() > 1;
    if (topic.subscriptions.put(subscription.name, subscription) != null) {
      throw new Refusal(
          String.format(
              "two durable subscriptions of %s have a client id and a name that together read %s;"
                  + " start the broker without the plugin, and remove one",
              topic.name, subscription.name));
    }
    catalog.checksum += subscription.hash();
    catalog.withNewAcks.add(subscription);
  }

  /** What a stock broker would make of the columns. */
  private static SubscriptionInfo infoOf(StoredDestination topic, List<String> columns) {
    SubscriptionInfo info = new SubscriptionInfo(columns.get(1), columns.get(2));
    info.setDestination(Destinations.parse(topic.name));
    if (!columns.get(3).isEmpty()) {
      info.setSubscribedDestination(
          ActiveMQDestination.createDestination(columns.get(3), ActiveMQDestination.TOPIC_TYPE));
    }
    info.setSelector(columns.get(4).isEmpty() ? null : columns.get(4));
    return info;
  }

  /** Counts every message into the catalog, and then shows it to the visitor. */
  void loadMessages(Visitor visitor) throws SQLException, IOException {
    List<Row> page;
    for (long after = Long.MIN_VALUE;
        !(page = rows.scan(after, PAGE_ROWS)).isEmpty();
        after = page.get(page.size() - 1).id) {
      for (Row row : page) {
        destinationOf(row.key.container);
      }
      for (Row row : rows.withHolders(page)) {
        catalog.added(catalog.byContainer.get(row.key.container), row);
      }
      visitor.visit(page);
    }
    catalog.publish();
  }

  private StoredDestination destinationOf(String container) throws Refusal {
    StoredDestination destination = catalog.byContainer.get(container);
    if (destination != null) {
      return destination;
    }
    if (!container.startsWith(Destinations.QUEUE) && !Destinations.isTopic(container)) {
      throw new Refusal(
          String.format(
              "the CONTAINER '%s' is neither a queue nor a topic; delete its rows from %s and %s",
              container, tables.messages, tables.marks));
    }
    Entry alias = unusedEntries.remove(List.of(container));
    destination =
        catalog.create(alias == null ? container : Names.nameOf(alias.content), container);
    destination.alias = alias;
    return destination;
  }
}

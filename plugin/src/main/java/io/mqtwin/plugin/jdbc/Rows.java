package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.OpenWire;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.activemq.command.Message;

/** The queries for messages, on one connection. The caller holds the store's lock. */
final class Rows {
  /** A page of bodies leaves out larger ones, so that its size has a limit. */
  private static final int MAX_PAGED_BODY_BYTES = 32 << 10;

  private static final int MAX_SEARCHED_ROWS = 10_000;

  private static final String WITHOUT_BODY = "SELECT " + Row.COLUMNS + ", NULL";
  private static final String WITH_SMALL_BODY =
      String.format(
          "SELECT %s, CASE WHEN OCTET_LENGTH(MSG) <= %s THEN MSG END",
          Row.COLUMNS, MAX_PAGED_BODY_BYTES);

  /** CONCAT keeps the database from searching the destination's whole backlog by its index. */
  private static final String BY_KEY =
      "(MSGID_PROD = ? AND MSGID_SEQ = ? AND CONCAT(CONTAINER, '') = ?)";

  private final Session session;
  private final Tables tables;
  private final Catalog catalog;
  private final String inBand;

  Rows(Session session, Dialect dialect, Tables tables, Catalog catalog) {
    this.session = session;
    this.tables = tables;
    this.catalog = catalog;
    inBand = dialect.inBand(tables);
  }

  /** By key, the row with its holders, or null if there is none. The destinations must exist. */
  Map<Key, Row> find(Collection<Key> keys) throws SQLException, IOException {
    Map<Key, Row> found = new HashMap<>();
    List<Object[]> wanted = new ArrayList<>();
    for (Key key : new LinkedHashSet<>(keys)) {
      found.put(key, null);
      if (catalog.mayContain(catalog.byContainer.get(key.container), key)) {
        wanted.add(new Object[] {key.producer, key.sequence, key.container});
      }
    }
    List<Row> rows = new ArrayList<>();
    for (List<Object[]> chunk : Session.chunks(wanted)) {
      String where = " WHERE " + Session.repeat(BY_KEY, " OR ", chunk.size());
      String sql = WITHOUT_BODY + " FROM " + tables.messages + where;
      rows.addAll(session.query(sql, Row::new, Session.flat(chunk)));
    }
    withHolders(rows).forEach(row -> found.put(row.key, row));
    return found;
  }

  /** The row with its body, or null. */
  Row read(Key key) throws SQLException, IOException {
    String sql = "SELECT " + Row.COLUMNS + ", MSG FROM " + tables.messages + " WHERE " + BY_KEY;
    return first(session.query(sql, Row::new, key.producer, key.sequence, key.container));
  }

  /** Null if the row has gone meanwhile. */
  byte[] bodyOf(Row row) throws SQLException, IOException {
    String sql = "SELECT MSG FROM " + tables.messages + " WHERE ID = ?";
    return row.body != null ? row.body : first(session.query(sql, it -> it.getBytes(1), row.id));
  }

  /** The message's key as events spell it. */
  String keyOf(Row row) throws SQLException, IOException {
    return Names.isAlias(row.key.producer)
        ? OpenWire.unmarshal(bodyOf(row), Message.class).getMessageId().toProducerKey()
        : row.key.producer + ":" + row.key.sequence;
  }

  /** A page of the whole table, in the order of ids. */
  List<Row> scan(long after, int limit) throws SQLException, IOException {
    String sql = WITHOUT_BODY + " FROM " + tables.messages + " WHERE ID > ? ORDER BY ID LIMIT ?";
    return session.query(sql, Row::new, after, limit);
  }

  /** A page of a destination in the order of ids, whatever the priorities, with holders. */
  List<Row> page(StoredDestination destination, long after, int limit)
      throws SQLException, IOException {
    List<Row> rows = new ArrayList<>();
    for (int band = 0; band < Row.PRIORITIES; band++) {
      rows.addAll(band(destination, null, band, after, limit, false));
    }
    rows.sort(Comparator.comparingLong(row -> row.id));
    return withHolders(rows.subList(0, Math.min(limit, rows.size())));
  }

  /** A page of one priority. If {@code holder} is not null, only the messages that it holds. */
  List<Row> band(
      StoredDestination destination,
      Subscription holder,
      int band,
      long after,
      int limit,
      boolean withSmallBodies)
      throws SQLException, IOException {
    return band(destination, holder, band, after, Long.MAX_VALUE, limit, withSmallBodies);
  }

  /** The same, up to an id. */
  List<Row> band(
      StoredDestination destination,
      Subscription holder,
      int band,
      long after,
      long upTo,
      int limit,
      boolean withSmallBodies)
      throws SQLException, IOException {
    if (destination.counts[band] == 0 || (holder != null && holder.count == 0)) {
      return List.of();
    }
    long floor = destination.floors[band];
    String select =
        (withSmallBodies ? WITH_SMALL_BODY : WITHOUT_BODY) + inBand + " AND ID > ? AND ID <= ?";
    String order = " ORDER BY CONTAINER, PRIORITY, ID LIMIT ?";
    long from = Math.max(after, floor);
    if (holder != null) {
      String unacked =
          " AND NOT EXISTS (SELECT 1 FROM "
              + tables.acked
              + " A WHERE A.ID = M.ID AND A.SUBSCRIPTION = ?)";
      from = Math.max(from, holder.marks[band]);
      return session.query(
          select + unacked + order,
          Row::new,
          destination.container,
          band,
          from,
          upTo,
          holder.entry.id,
          limit);
    }
    List<Row> rows =
        session.query(select + order, Row::new, destination.container, band, from, upTo, limit);
    if (from == floor && !rows.isEmpty()) {
      destination.floors[band] = rows.get(0).id - 1;
    }
    return rows;
  }

  /**
   * How far one query may search for the messages that a subscription holds, if it has acknowledged
   * a great many that others still hold.
   */
  long endOfSearch(Subscription holder, int band, long after) throws SQLException, IOException {
    StoredDestination topic = holder.topic;
    if (topic.counts[band] == 0 || topic.count() - holder.count < MAX_SEARCHED_ROWS) {
      return Long.MAX_VALUE;
    }
    String sql =
        "SELECT ID"
            + inBand
            + " AND ID > ? ORDER BY CONTAINER, PRIORITY, ID LIMIT 1 OFFSET "
            + MAX_SEARCHED_ROWS;
    long from = Math.max(after, Math.max(holder.marks[band], topic.floors[band]));
    String end = session.text(sql, topic.container, band, from);
    return end == null ? Long.MAX_VALUE : Long.parseLong(end);
  }

  /** The newest message that is not prioritized or has the default priority, or null. */
  Row newestOfDefaultPriority(StoredDestination destination) throws SQLException, IOException {
    String sql =
        WITHOUT_BODY
            + inBand
            + " AND ID > ? AND (PRIORITY > 0 OR EXPIRATION >= 0)"
            + " ORDER BY CONTAINER DESC, PRIORITY DESC, ID DESC LIMIT 1";
    List<Row> rows = new ArrayList<>();
    for (int band : List.of(0, 4)) {
      if (destination.counts[band] > 0) {
        long floor = destination.floors[band];
        rows.addAll(session.query(sql, Row::new, destination.container, band, floor));
      }
    }
    return rows.stream().max(Comparator.comparingLong(row -> row.id)).orElse(null);
  }

  /** Sets the holders of those rows that belong to a topic. Returns the same rows. */
  List<Row> withHolders(List<Row> rows) throws SQLException, IOException {
    List<Long> ids = new ArrayList<>();
    for (Row row : rows) {
      if (!catalog.byContainer.get(row.key.container).subscriptions.isEmpty()) {
        ids.add(row.id);
      }
    }
    Map<Long, Set<Long>> acked = new HashMap<>();
    for (List<Long> chunk : Session.chunks(ids)) {
      session.query(
          "SELECT ID, SUBSCRIPTION FROM " + tables.acked + Session.whereIdIn(chunk),
          ack ->
              acked
                  .computeIfAbsent(ack.getLong(1), id -> new LinkedHashSet<>())
                  .add(ack.getLong(2)),
          chunk.toArray());
    }
    for (Row row : rows) {
      row.holders = new ArrayList<>();
      Set<Long> acks = acked.getOrDefault(row.id, Set.of());
      for (Subscription each : catalog.byContainer.get(row.key.container).subscriptions.values()) {
        if (row.id > each.marks[row.band] && !acks.contains(each.entry.id)) {
          row.holders.add(each);
        }
      }
    }
    return rows;
  }

  private static <T> T first(List<T> rows) {
    return rows.isEmpty() ? null : rows.get(0);
  }
}

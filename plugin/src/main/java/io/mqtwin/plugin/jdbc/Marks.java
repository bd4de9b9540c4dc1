package io.mqtwin.plugin.jdbc;

import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** Writes ActiveMQ's table of marks, so that a stock broker can take the database over any time. */
final class Marks {
  /** The priority of the row by which ActiveMQ remembers a destination that is empty. */
  static final int PLACEHOLDER = 11;

  private static final int MAX_DROPPED_ACKS = 50_000;
  private static final String COLUMNS =
      " (CONTAINER, CLIENT_ID, SUB_NAME, SUB_DEST, SELECTOR, LAST_ACKED_ID, PRIORITY)";
  private static final String BY_NAME = " WHERE CONTAINER = ? AND CLIENT_ID = ? AND SUB_NAME = ?";

  private final Session session;
  private final Tables tables;
  private final Catalog catalog;
  private final Rows rows;

  Marks(Session session, Tables tables, Catalog catalog, Rows rows) {
    this.session = session;
    this.tables = tables;
    this.catalog = catalog;
    this.rows = rows;
  }

  void addPlaceholder(String container) throws SQLException {
    Object[] row = {container, container, container, container, null, 0L, PLACEHOLDER};
    session.insert(tables.marks + COLUMNS, List.<Object[]>of(row));
  }

  void removePlaceholder(String container) throws SQLException {
    session.update(
        "DELETE FROM " + tables.marks + " WHERE CONTAINER = ? AND PRIORITY = ?",
        container,
        PLACEHOLDER);
  }

  void add(Subscription subscription) throws SQLException {
    List<Object[]> added = new ArrayList<>();
    for (int band = 0; band < (subscription.hasRowPerPriority ? Row.PRIORITIES : 1); band++) {
      List<Object> row = new ArrayList<>(subscription.entry.columns);
      row.set(4, row.get(4).equals("") ? null : row.get(4));
      row.addAll(List.of(subscription.marks[band], band));
      added.add(row.toArray());
    }
    session.insert(tables.marks + COLUMNS, added);
    catalog.checksum += subscription.hash();
  }

  void remove(Subscription subscription) throws SQLException {
    Object[] name = subscription.entry.columns.subList(0, 3).toArray();
    session.update("DELETE FROM " + tables.marks + BY_NAME, name);
    catalog.checksum -= subscription.hash();
  }

  void forgetAcks(Subscription subscription) throws SQLException {
    session.update(
        "DELETE FROM " + tables.acked + " WHERE ID > ? AND SUBSCRIPTION = ?",
        subscription.lowestMark(),
        subscription.entry.id);
  }

  /**
   * Moves the marks up to just below the oldest messages that are held, and drops the acks there.
   * Returns false if it has stopped short, so as not to keep clients waiting.
   */
  boolean advance(Subscription subscription) throws SQLException, IOException {
    catalog.checksum -= subscription.hash();
    boolean hasArrived = true;
    int bandsPerRow = subscription.hasRowPerPriority ? 1 : Row.PRIORITIES;
    for (int band = 0; band < Row.PRIORITIES; band += bandsPerRow) {
      hasArrived &= advance(subscription, band, band + bandsPerRow - 1);
    }
    catalog.checksum += subscription.hash();
    return hasArrived;
  }

  /** Moves the one mark that stands for these priorities. */
  private boolean advance(Subscription subscription, int low, int high)
      throws SQLException, IOException {
    long mark = subscription.marks[low];
    long goal = catalog.lastId;
    for (int band = low; band <= high; band++) {
      for (Row oldest : rows.band(subscription.topic, subscription, band, -1, 1, false)) {
        goal = Math.min(goal, oldest.id - 1);
      }
    }
    if (goal <= mark) {
      return true;
    }
    long id = subscription.entry.id;
    String acks =
        " FROM "
            + tables.acked
            + " WHERE ID > ? AND ID <= ? AND SUBSCRIPTION = ? AND PRIORITY BETWEEN ? AND ?";
    String sql = "SELECT ID" + acks + " ORDER BY ID LIMIT 1 OFFSET " + MAX_DROPPED_ACKS;
    String stop = session.text(sql, mark, goal, id, low, high);
    long next = stop == null ? goal : Long.parseLong(stop);
    session.update("DELETE" + acks, mark, next, id, low, high);
    List<Object> values = new ArrayList<>(List.of(next));
    values.addAll(subscription.entry.columns.subList(0, 3));
    values.add(low);
    session.update(
        "UPDATE " + tables.marks + " SET LAST_ACKED_ID = ?" + BY_NAME + " AND PRIORITY = ?",
        values.toArray());
    Arrays.fill(subscription.marks, low, high + 1, next);
    return stop == null;
  }

  /** Gives the subscription ten rows or one, and leaves it holding the same messages. */
  void reshape(Subscription subscription, boolean rowPerPriority) throws SQLException {
    remove(subscription);
    long lowest = subscription.lowestMark();
    for (int band = 0; band < Row.PRIORITIES && !rowPerPriority; band++) {
      session.update(
          "INSERT INTO "
              + tables.acked
              + " (ID, SUBSCRIPTION, PRIORITY) SELECT ID, ?, PRIORITY"
              + " FROM "
              + tables.messages
              + " WHERE CONTAINER = ? AND PRIORITY = ? AND ID > ? AND ID <= ?",
          subscription.entry.id,
          subscription.topic.container,
          band,
          lowest,
          subscription.marks[band]);
      subscription.marks[band] = lowest;
    }
    subscription.hasRowPerPriority = rowPerPriority;
    add(subscription);
  }
}

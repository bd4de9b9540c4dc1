package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.sql.SQLException;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * Ends each transaction with a row in MQTWIN_COMMITS, which only the current writer can insert.
 *
 * <p>ActiveMQ's lockers can leave two masters on one database for a while. So a broker first raises
 * the number in MQTWIN_WRITER, and only then reads anything. That waits for a commit that is under
 * way, and makes every later commit of an earlier master fail.
 *
 * <p>The row has the catalog's checksum, by which a start detects writes without the plugin, and
 * the producers' newest sequence numbers, by which the broker drops resends. Rows are appended and
 * never updated: ActiveMQ's default locker keeps a transaction open, and meanwhile PostgreSQL gets
 * slower with each update of the same row.
 */
final class Ledger {
  private static final long FORMAT = 1;

  /** Each row of this many has all the producers, and replaces the rows before it. */
  private static final int ROWS_PER_SUMMARY = 1000;

  /** The checksum of the last commit before this start; null if there has been none. */
  Long storedChecksum;

  long storedLastId;

  /** Rows with a lower id were stored before the newest write without the plugin. */
  long foreignBefore;

  private final Session session;
  private final Tables tables;
  private final long writer;
  private final int maxProducers;

  /** As of the last commit, with the most recent last. */
  private final Map<String, Long> producers = Collections.synchronizedMap(new LinkedHashMap<>());

  private final Map<String, Long> changedProducers = new LinkedHashMap<>();
  private long oldestRow;
  private long newestRow;

  /** Makes this broker the writer, and reads what the last one left. */
  Ledger(Session session, Tables tables, int maxProducers) throws SQLException, IOException {
    this.session = session;
    this.tables = tables;
    this.maxProducers = maxProducers;
    String format = session.text("SELECT FORMAT FROM " + tables.writer + " WHERE ID = 1");
    if (format == null) {
      session.update("INSERT INTO " + tables.writer + " VALUES (1, ?, 0)", FORMAT);
    } else if (Long.parseLong(format) != FORMAT) {
      throw new Refusal("a newer mqtwin plugin wrote this store; install that version");
    }
    session.update("UPDATE " + tables.writer + " SET WRITER = WRITER + 1 WHERE ID = 1");
    writer = currentWriter();
    session.connection.commit();
    session.query(
        "SELECT ID, CONTENT FROM " + tables.commits + " ORDER BY ID",
        row -> replay(row.getLong(1), new AvroReader(row.getBytes(2), 0)));
  }

  private long replay(long id, AvroReader in) throws Refusal {
    oldestRow = storedChecksum == null ? id : oldestRow;
    newestRow = id;
    storedChecksum = in.number();
    storedLastId = in.number();
    foreignBefore = in.number();
    for (Map.Entry<String, Long> each : in.array(item -> Map.entry(item.text(), item.number()))) {
      raise(producers, each.getKey(), each.getValue());
    }
    return id;
  }

  /** Takes effect with the commit. Before that, a resend must not be dropped. */
  void sent(String producer, long sequence) {
    if (sequence >= 0) { // the plugin's own records have negative numbers
      raise(changedProducers, producer, sequence);
    }
  }

  private void raise(Map<String, Long> numbers, String producer, long sequence) {
    synchronized (numbers) {
      Long before = numbers.remove(producer);
      numbers.put(producer, before == null ? sequence : Math.max(before, sequence));
      if (numbers.size() > maxProducers) {
        numbers.remove(numbers.keySet().iterator().next());
      }
    }
  }

  /** -1 for an unknown producer, as in KahaDB. */
  long lastSequenceOf(String producer) {
    return producers.getOrDefault(producer, -1L);
  }

  void commit(Catalog catalog) throws SQLException, IOException {
    boolean isSummary = ++newestRow - oldestRow >= ROWS_PER_SUMMARY;
    AvroWriter out = new AvroWriter(256);
    out.number(catalog.checksum).number(catalog.lastId).number(foreignBefore);
    for (Map<String, Long> numbers :
        List.of(isSummary ? producers : Map.<String, Long>of(), changedProducers)) {
      out.block(numbers.size());
      numbers.forEach((producer, sequence) -> out.text(producer).number(sequence));
    }
    String sql =
        "INSERT INTO "
            + tables.commits
            + " (ID, CONTENT) SELECT ?, ? FROM "
            + tables.writer
            + " WHERE ID = 1 AND WRITER = ? FOR UPDATE";
    if (session.update(sql, newestRow, out.number(0).toBytes(), writer) != 1) {
      throw deposed();
    }
    if (isSummary) {
      session.update(
          "DELETE FROM " + tables.commits + " WHERE ID >= ? AND ID < ?", oldestRow, newestRow);
      oldestRow = newestRow;
    }
    session.connection.commit();
    changedProducers.forEach((producer, sequence) -> raise(producers, producer, sequence));
    changedProducers.clear();
  }

  /** Lets an idle master notice that it has been replaced, and keeps its connection alive. */
  void confirmWriter() throws SQLException, IOException {
    long current = currentWriter();
    session.connection.commit();
    if (current != writer) {
      throw deposed();
    }
  }

  private long currentWriter() throws SQLException, IOException {
    String sql = "SELECT WRITER FROM " + tables.writer + " WHERE ID = 1";
    List<Long> numbers = session.query(sql, row -> row.getLong(1));
    return numbers.isEmpty() ? -1 : numbers.get(0);
  }

  private static IOException deposed() {
    return new IOException("another broker has become the master of this database");
  }
}

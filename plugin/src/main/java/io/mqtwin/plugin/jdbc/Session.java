package io.mqtwin.plugin.jdbc;

import java.io.IOException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Types;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One connection that the plugin keeps for itself. Every value reaches SQL as a parameter. */
final class Session {
  interface RowReader<T> {
    T read(ResultSet row) throws SQLException, IOException;
  }

  private static final Logger LOG = LoggerFactory.getLogger(Session.class);
  private static final int MAX_CHUNK_ROWS = 128;
  private static final long MAX_CHUNK_BYTES = 1 << 20;

  final Connection connection;
  private final Map<String, PreparedStatement> statements = new HashMap<>();

  Session(Connection connection) {
    this.connection = connection;
  }

  void execute(String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  int update(String sql, Object... values) throws SQLException {
    PreparedStatement statement = bind(sql, values);
    int rows = statement.executeUpdate();
    statement.clearParameters(); // or the statement would keep the bodies in memory
    return rows;
  }

  <T> List<T> query(String sql, RowReader<T> reader, Object... values)
      throws SQLException, IOException {
    List<T> rows = new ArrayList<>();
    try (ResultSet results = bind(sql, values).executeQuery()) {
      while (results.next()) {
        rows.add(reader.read(results));
      }
    }
    return rows;
  }

  /** The first column of the first row, or null if there is no row. */
  String text(String sql, Object... values) throws SQLException, IOException {
    List<String> rows = query(sql, row -> row.getString(1), values);
    return rows.isEmpty() ? null : rows.get(0);
  }

  /** Inserts many rows with each statement. {@code table} includes the list of columns. */
  void insert(String table, List<Object[]> rows) throws SQLException {
    for (List<Object[]> chunk : chunks(rows)) {
      String row = "(" + repeat("?", ", ", chunk.get(0).length) + ")";
      update("INSERT INTO " + table + " VALUES " + repeat(row, ", ", chunk.size()), flat(chunk));
    }
  }

  /** Deletes by the column {@code ID}, and returns how many rows that were. */
  int delete(String table, List<Long> ids) throws SQLException {
    int deleted = 0;
    for (List<Long> chunk : chunks(ids)) {
      deleted += update("DELETE FROM " + table + whereIdIn(chunk), chunk.toArray());
    }
    return deleted;
  }

  static String whereIdIn(List<Long> ids) {
    return " WHERE ID IN (" + repeat("?", ", ", ids.size()) + ")";
  }

  static String repeat(String text, String separator, int count) {
    return String.join(separator, Collections.nCopies(count, text));
  }

  static Object[] flat(List<Object[]> rows) {
    return rows.stream().flatMap(Arrays::stream).toArray();
  }

  /** Splits a list into pieces whose lengths are powers of two, so that few statements serve. */
  static <T> List<List<T>> chunks(List<T> items) {
    List<List<T>> chunks = new ArrayList<>();
    for (int start = 0; start < items.size(); ) {
      int count = 1;
      long bytes = bytesOf(items.get(start));
      while (count < MAX_CHUNK_ROWS
          && start + count < items.size()
          && (bytes += bytesOf(items.get(start + count))) <= MAX_CHUNK_BYTES) {
        count++;
      }
      count = Integer.highestOneBit(count);
      chunks.add(items.subList(start, start + count));
      start += count;
    }
    return chunks;
  }

  private static long bytesOf(Object item) {
    long bytes = 0;
    if (item instanceof Object[]) {
      for (Object value : (Object[]) item) {
        bytes += value instanceof byte[] ? ((byte[]) value).length : 0;
      }
    }
    return bytes;
  }

  /** A database that is silent for this long counts as lost. 0 waits for ever. */
  void giveUpAfter(int millis) throws SQLException {
    connection.setNetworkTimeout(Runnable::run, millis);
  }

  /** Ends the connection, so that no pool lends it out again with the plugin's settings. */
  void end() {
    try (Connection ended = connection) {
      ended.abort(Runnable::run);
    } catch (SQLException | RuntimeException failure) {
      LOG.debug("mqtwin: a connection to the database was closed already: {}", "" + failure);
    }
  }

  private PreparedStatement bind(String sql, Object[] values) throws SQLException {
    PreparedStatement statement = statements.get(sql);
    if (statement == null) {
      statement = connection.prepareStatement(sql);
      statements.put(sql, statement);
    }
    for (int index = 0; index < values.length; index++) {
      if (values[index] == null) {
        statement.setNull(index + 1, Types.VARCHAR);
      } else {
        statement.setObject(index + 1, values[index]);
      }
    }
    return statement;
  }
}

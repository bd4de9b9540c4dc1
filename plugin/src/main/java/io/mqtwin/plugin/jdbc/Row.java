package io.mqtwin.plugin.jdbc;

import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.List;

/** One row of ActiveMQ's table of messages. */
final class Row {
  static final int PRIORITIES = 10;

  /** What {@link #Row(ResultSet)} reads, before the body or a NULL in its place. */
  static final String COLUMNS =
      "ID, CONTAINER, MSGID_PROD, MSGID_SEQ, PRIORITY, EXPIRATION, OCTET_LENGTH(MSG)";

  /** Rises in the order of events, across all destinations. Each site counts for itself. */
  final long id;

  final Key key;

  /** The message's priority if its destination is prioritized, and otherwise 0, as in ActiveMQ. */
  final int band;

  final boolean prioritized;
  final long size;

  /** Null unless the query has asked for it. */
  final byte[] body;

  /** The subscriptions that have not acknowledged the message, once they have been looked up. */
  List<Subscription> holders = List.of();

  Row(long id, Key key, int band, boolean prioritized, long size) {
    this.id = id;
    this.key = key;
    this.band = band;
    this.prioritized = prioritized;
    this.size = size;
    body = null;
  }

  Row(ResultSet row) throws SQLException {
    id = row.getLong(1);
    key = new Key(row.getString(2), row.getString(3), row.getLong(4));
    band = row.getInt(5);
    prioritized = (band > 0) != (row.getLong(6) < 0);
    size = row.getLong(7);
    body = row.getBytes(8);
  }

  /**
   * The value for the column EXPIRATION, which ActiveMQ writes and never reads. It is negative if
   * the band does not show whether the message is prioritized, as for one of priority 0.
   */
  static long expiration(int band, boolean prioritized, long expiry) {
    return prioritized == (band > 0) ? Math.max(expiry, 0) : -1 - Math.max(expiry, 0);
  }

  long hash() {
    return Catalog.hash(id + " " + band + " " + key.sequence + " " + key.producer + key.container);
  }
}

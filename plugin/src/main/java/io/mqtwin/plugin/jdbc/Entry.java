package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Refusal;
import java.sql.SQLException;
import java.util.List;

/**
 * A row of MQTWIN_NAMES: the true name of a destination that has an alias, or the exact bytes of a
 * durable subscription, of which ActiveMQ's columns lose a part.
 */
final class Entry {
  final long id;

  /** The values by which ActiveMQ's table knows it: see {@link Subscription#columns}. */
  final List<String> columns;

  final byte[] content;

  Entry(long id, List<String> columns, byte[] content) {
    this.id = id;
    this.columns = columns;
    this.content = content;
  }

  static Entry decode(long id, byte[] stored) throws Refusal {
    AvroReader in = new AvroReader(stored, 0);
    return new Entry(id, in.array(AvroReader::text), in.bytes());
  }

  void store(Session session, Tables tables) throws SQLException {
    byte[] encoded = new AvroWriter(512).texts(columns).bytes(content).toBytes();
    session.update("INSERT INTO " + tables.entries + " (ID, CONTENT) VALUES (?, ?)", id, encoded);
  }
}

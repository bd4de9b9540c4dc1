package io.mqtwin.plugin.jdbc;

import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.activemq.store.jdbc.Statements;

/** The names of ActiveMQ's two tables and of the plugin's four, and how to create the plugin's. */
final class Tables {
  /** ActiveMQ's: the messages, and the plugin's internal records among them. */
  final String messages;

  /** ActiveMQ's: each durable subscription's marks, and a row that keeps an empty destination. */
  final String marks;

  /** One row with the number of the only broker that may write. See {@link Ledger}. */
  final String writer;

  /** The newest commits. See {@link Ledger}. */
  final String commits;

  /** What ActiveMQ's columns cannot hold. See {@link Entry}. */
  final String entries;

  /** The acks of durable subscriptions above their marks. See {@link Subscription}. */
  final String acked;

  final String orderIndex;

  Tables(Statements statements) {
    messages = statements.getFullMessageTableName();
    marks = statements.getFullAckTableName();
    // Brokers can share a database by a prefix, or by the names of their tables.
    boolean isRenamed = !statements.getMessageTableName().equalsIgnoreCase("ACTIVEMQ_MSGS");
    String prefix = (isRenamed ? messages + "_" : statements.getTablePrefix()) + "MQTWIN_";
    writer = prefix + "WRITER";
    commits = prefix + "COMMITS";
    entries = prefix + "NAMES";
    acked = prefix + "ACKED";
    orderIndex = withoutSchema(prefix + "ORDER");
  }

  static String withoutSchema(String name) {
    return name.substring(name.lastIndexOf('.') + 1);
  }

  /** By table, the statement that creates it. */
  Map<String, String> creations(Dialect dialect) {
    String content = "ID BIGINT PRIMARY KEY, CONTENT " + dialect.binaryType() + " NOT NULL";
    Map<String, String> tables = new LinkedHashMap<>();
    tables.put(writer, "ID BIGINT PRIMARY KEY, FORMAT BIGINT NOT NULL, WRITER BIGINT NOT NULL");
    tables.put(commits, content);
    tables.put(entries, content);
    tables.put(
        acked,
        "ID BIGINT NOT NULL, SUBSCRIPTION BIGINT NOT NULL, PRIORITY BIGINT NOT NULL,"
            + " PRIMARY KEY (ID, SUBSCRIPTION)");
    tables.replaceAll(
        (name, columns) -> "CREATE TABLE " + name + " (" + columns + ")" + dialect.tableOptions());
    return tables;
  }

  String indexCreation() {
    return "CREATE INDEX " + orderIndex + " ON " + messages + " (CONTAINER, PRIORITY, ID)";
  }
}

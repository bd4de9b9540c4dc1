package io.mqtwin.plugin.jdbc;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.JdbcTables;
import io.mqtwin.plugin.store.Store;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** An unfit database is refused by name, and the statements in the refusal make it fit. */
class SchemaTest extends OnADatabase {
  private static final Pattern STATEMENT = Pattern.compile("(ALTER|CREATE|SET|SELECT) [^;]*;");

  /** A word of the refusal, and the statements that cause it. */
  static Stream<List<String>> faults() {
    return JdbcTables.isPostgresql()
        ? Stream.of(
            List.of("unlogged", "ALTER TABLE ACTIVEMQ_MSGS SET UNLOGGED"),
            List.of("only 100", "ALTER TABLE ACTIVEMQ_ACKS ALTER CLIENT_ID TYPE VARCHAR(100)"),
            List.of("fsync", "ALTER SYSTEM SET fsync = off", "SELECT pg_reload_conf()"),
            List.of(
                "synchronous_commit",
                "ALTER SYSTEM SET synchronous_commit = off",
                "SELECT pg_reload_conf()"))
        : Stream.of(
            List.of("MSG is a blob", "ALTER TABLE ACTIVEMQ_MSGS MODIFY MSG BLOB"),
            List.of("only 100", "ALTER TABLE ACTIVEMQ_MSGS MODIFY MSGID_PROD VARCHAR(100)"),
            List.of(
                "collation",
                "ALTER TABLE ACTIVEMQ_ACKS CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin"),
            List.of("InnoDB", "ALTER TABLE ACTIVEMQ_ACKS DROP PRIMARY KEY, ENGINE=MyISAM"),
            List.of("innodb_flush_log", "SET GLOBAL innodb_flush_log_at_trx_commit = 2"),
            List.of("max_allowed_packet", "SET GLOBAL max_allowed_packet = 2097152"));
  }

  @ParameterizedTest
  @MethodSource("faults")
  void aFaultIsNamedTogetherWithWhatMendsIt(List<String> fault) throws Exception {
    tables.startStock();
    for (String statement : fault.subList(1, fault.size())) {
      tables.execute(statement);
    }
    awaitReload();

    String refusal = assertThrows(Refusal.class, tables::start).getMessage();

    runStatementsOf(refusal);
    assertTrue(refusal.contains(fault.get(0)), refusal);
    Store store = tables.start();
    write(store, add(QUEUE, 1, 1 << 20));
    assertEquals(keys(1), Contents.keys(store, QUEUE));
    if (!JdbcTables.isPostgresql()) {
      tables.execute("SET GLOBAL max_allowed_packet = 1073741824");
    }
  }

  @Test
  void aSiteThatCreatesNoTablesIsGivenTheSchema() throws Exception {
    Store store = tables.startUnrecovered();
    tables.adapter.setCreateTablesOnStartup(false);

    runStatementsOf(assertThrows(Refusal.class, store::recover).getMessage());

    store = tables.startUnrecovered();
    tables.adapter.setCreateTablesOnStartup(false);
    store.recover();
    assertTrue(store.isBlank());
  }

  private void runStatementsOf(String refusal) throws Exception {
    for (Matcher found = STATEMENT.matcher(refusal); found.find(); ) {
      tables.execute(found.group());
    }
    awaitReload();
  }

  /** PostgreSQL reloads in the background. Each count makes a new connection, as a start does. */
  private void awaitReload() throws Exception {
    String outdated =
        "pg_file_settings written JOIN pg_settings used USING (name)"
            + " WHERE name IN ('fsync', 'synchronous_commit') AND written.setting <> used.setting";
    while (JdbcTables.isPostgresql() && tables.count(outdated) > 0) {
      Thread.sleep(10);
    }
  }
}

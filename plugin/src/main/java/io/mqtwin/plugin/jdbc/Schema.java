package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Checks a database at a start, and adds the plugin's tables. Everything on which mqtwin's
 * guarantees could not hold is refused in one message, each with the statement that mends it.
 */
final class Schema {
  private static final Logger LOG = LoggerFactory.getLogger(Schema.class);
  private static final long MAX_PACKET_BYTES = 1 << 30;

  /** Room in a packet for the statement, and for the headers that the plugin adds to a body. */
  private static final long SPARE_BYTES = 1 << 20;

  private static final List<String> MESSAGE_NAMES = List.of("CONTAINER", "MSGID_PROD");
  private static final List<String> MARK_NAMES =
      List.of("CONTAINER", "CLIENT_ID", "SUB_NAME", "SUB_DEST");

  /** The largest body that can be written and read back. Drivers send a byte as two digits. */
  long maxBodyBytes = (MAX_PACKET_BYTES - SPARE_BYTES) / 2;

  int nameChars = Integer.MAX_VALUE;
  int selectorChars;

  private final Session session;
  private final Dialect dialect;
  private final Tables tables;
  private final List<String> faults = new ArrayList<>();

  /** {@code neededBytes} is the largest message or transaction that the plugin is set to accept. */
  Schema(Session session, Dialect dialect, Tables tables, boolean mayCreate, long neededBytes)
      throws SQLException, IOException {
    this.session = session;
    this.dialect = dialect;
    this.tables = tables;
    if (!exists(tables.messages) || !exists(tables.marks)) {
      throw new Refusal(
          String.format(
              "the database lacks ActiveMQ's table %s or %s; start once with"
                  + " createTablesOnStartup=\"true\", as a user who may create tables",
              tables.messages, tables.marks));
    }
    if (dialect == Dialect.POSTGRESQL) {
      checkPostgresql();
    } else {
      checkMysql(neededBytes);
    }
    checkWidths();
    refuseFaults();
    createMissing(mayCreate);
    refuseFaults();
  }

  private void refuseFaults() throws Refusal {
    if (!faults.isEmpty()) {
      throw new Refusal("mqtwin cannot work with this database. " + String.join(" ", faults));
    }
  }

  private void require(boolean holds, String fault, String mending) {
    if (!holds) {
      faults.add(fault + ": " + mending);
    }
  }

  private List<String> existingTables() throws SQLException, IOException {
    List<String> names = new ArrayList<>(List.of(tables.messages, tables.marks));
    for (String name : tables.creations(dialect).keySet()) {
      if (exists(name)) {
        names.add(name);
      }
    }
    return names;
  }

  private void checkPostgresql() throws SQLException, IOException {
    for (String setting : List.of("fsync", "synchronous_commit")) {
      require(
          !session.text("SELECT current_setting(?)", setting).equals("off"),
          "With " + setting + " off, a power cut can take back what was already replicated",
          "ALTER SYSTEM SET "
              + setting
              + " = on; SELECT pg_reload_conf();"
              + (setting.equals("fsync") ? "" : " Reset it for the role and the database too."));
    }
    String encoding = session.text("SHOW server_encoding");
    require(
        encoding.equals("UTF8"),
        "Its encoding " + encoding + " cannot hold every name",
        "move the tables to a database made with ENCODING 'UTF8'.");
    for (String table : existingTables()) {
      String sql = "SELECT relpersistence FROM pg_class WHERE oid = to_regclass(?)";
      require(
          session.text(sql, table).equals("p"),
          "A crash empties the unlogged table " + table,
          "ALTER TABLE " + table + " SET LOGGED;");
    }
  }

  private void checkMysql(long neededBytes) throws SQLException, IOException {
    String set = dialect == Dialect.MYSQL ? "SET PERSIST " : "SET GLOBAL ";
    String keep = dialect == Dialect.MYSQL ? "" : " Set it in the server's option file too.";
    boolean hasBinaryLog = session.text("SELECT @@log_bin + 0").equals("1");
    for (String setting : List.of("innodb_flush_log_at_trx_commit", "sync_binlog")) {
      String value = session.text("SELECT @@" + setting);
      require(
          value.equals("1") || (setting.equals("sync_binlog") && !hasBinaryLog),
          "With " + setting + " = " + value + ", a power cut can take back what was replicated",
          set + setting + " = 1;" + keep);
    }
    long packetBytes = Long.parseLong(session.text("SELECT @@max_allowed_packet"));
    long wantedBytes =
        Math.min(2 * (Math.min(neededBytes, maxBodyBytes) + SPARE_BYTES), MAX_PACKET_BYTES);
    maxBodyBytes = Math.min(maxBodyBytes, (packetBytes - SPARE_BYTES) / 2);
    require(
        packetBytes >= wantedBytes,
        "Its max_allowed_packet of "
            + packetBytes
            + " is too small for the plugin's"
            + " maxMessageBytes and maxTransactionBytes; lower those, or",
        set + "max_allowed_packet = " + wantedBytes + ";" + keep);
    require(
        session.text("SELECT @@character_set_client").equals("utf8mb4"),
        "The connection's character set cannot carry every name",
        "add characterEncoding=UTF-8 to the JDBC URL.");
    for (String table : existingTables()) {
      String sql =
          "SELECT ENGINE FROM information_schema.TABLES"
              + " WHERE TABLE_SCHEMA = COALESCE(?, DATABASE()) AND TABLE_NAME = ?";
      String name = Tables.withoutSchema(table);
      String schema = name.equals(table) ? null : table.substring(0, table.lastIndexOf('.'));
      require(
          "InnoDB".equalsIgnoreCase(session.text(sql, schema, name)),
          "Only InnoDB commits the changes of " + table + " together with the others",
          "ALTER TABLE " + table + " ENGINE=InnoDB;");
    }
    checkMysqlColumns(tables.messages);
    checkMysqlColumns(tables.marks);
  }

  private void checkMysqlColumns(String table) throws SQLException, IOException {
    boolean isExact = true;
    for (String[] column :
        session.query(
            "SHOW FULL COLUMNS FROM " + table,
            row ->
                new String[] {
                  row.getString("Field"), row.getString("Type"), row.getString("Collation")
                })) {
      isExact &= column[2] == null || column[2].equals(dialect.exactCollation());
      require(
          !column[0].equalsIgnoreCase("MSG") || column[1].equalsIgnoreCase("longblob"),
          "The column MSG is a " + column[1] + ", which is too small for large messages",
          "ALTER TABLE " + table + " MODIFY MSG LONGBLOB;");
    }
    require(
        isExact,
        "The collation of " + table + " can take two names for one, such as orders and Orders",
        String.format(
            "ALTER TABLE %s CONVERT TO CHARACTER SET utf8mb4 COLLATE %s;",
            table, dialect.exactCollation()));
  }

  private void checkWidths() throws SQLException, IOException {
    for (String table : List.of(tables.messages, tables.marks)) {
      for (String column : table.equals(tables.marks) ? MARK_NAMES : MESSAGE_NAMES) {
        int chars = widthOf(table, column);
        nameChars = Math.min(nameChars, chars);
        String type = "VARCHAR(" + Names.STOCK_CHARS + ")";
        require(
            chars >= Names.STOCK_CHARS,
            "The column " + column + " of " + table + " holds only " + chars + " characters",
            dialect == Dialect.POSTGRESQL
                ? "ALTER TABLE " + table + " ALTER " + column + " TYPE " + type + ";"
                : "ALTER TABLE " + table + " MODIFY " + column + " " + type + ";");
      }
    }
    selectorChars = widthOf(tables.marks, "SELECTOR");
  }

  private int widthOf(String table, String column) throws SQLException {
    String sql = "SELECT " + column + " FROM " + table + " WHERE 1 = 0";
    try (var statement = session.connection.createStatement();
        var none = statement.executeQuery(sql)) {
      int chars = none.getMetaData().getPrecision(1);
      return chars > 0 ? chars : Integer.MAX_VALUE;
    }
  }

  private void createMissing(boolean mayCreate) throws SQLException, IOException {
    Map<String, String> missing = new LinkedHashMap<>(tables.creations(dialect));
    existingTables().forEach(missing::remove);
    String sql =
        dialect == Dialect.POSTGRESQL
            ? "SELECT 1 FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indisvalid"
                + " AND indrelid = to_regclass('"
                + tables.messages.replace("'", "''")
                + "')"
                + " AND relname = lower(?)::name"
            : "SHOW INDEX FROM " + tables.messages + " WHERE Key_name = ?";
    if (session.text(sql, tables.orderIndex) == null) {
      missing.put(tables.orderIndex, tables.indexCreation());
    }
    String dropping = droppingOfNarrowKey();
    if (dropping != null) {
      missing.put(
          "PRIORITY in the key of " + tables.marks,
          String.format(
              "ALTER TABLE %s %s, ADD PRIMARY KEY (CONTAINER, CLIENT_ID, SUB_NAME, PRIORITY)",
              tables.marks, dropping));
    }
    String obstacle = "createTablesOnStartup is false";
    try {
      for (String name : mayCreate ? List.copyOf(missing.keySet()) : List.<String>of()) {
        LOG.info("mqtwin: creating {} in the database", name);
        session.execute(missing.get(name));
        missing.remove(name);
      }
    } catch (SQLException failure) {
      obstacle = failure.getMessage();
    }
    require(
        missing.isEmpty(),
        "It lacks " + String.join(", ", missing.keySet()) + " (" + obstacle + ")",
        String.join("; ", missing.values()) + ";");
  }

  /**
   * A prioritized subscription has a row for each priority. ActiveMQ tries to widen the key for
   * that, and on PostgreSQL fails. Returns null if the key is wide enough.
   */
  private String droppingOfNarrowKey() throws SQLException, IOException {
    if (dialect != Dialect.POSTGRESQL) {
      String sql = "SHOW INDEX FROM " + tables.marks + " WHERE Key_name = 'PRIMARY'";
      return session.query(sql, row -> true).size() == 3 ? "DROP PRIMARY KEY" : null;
    }
    return session.text(
        "SELECT 'DROP CONSTRAINT ' || quote_ident(conname) FROM pg_constraint"
            + " WHERE conrelid = to_regclass(?) AND contype = 'p' AND cardinality(conkey) = 3",
        tables.marks);
  }

  private boolean exists(String table) throws SQLException {
    try {
      session.execute("SELECT 1 FROM " + table + " WHERE 1 = 0");
      return true;
    } catch (SQLException failure) {
      // Class 42 is a missing table or a missing right. Any other failure says nothing about it.
      if (String.valueOf(failure.getSQLState()).startsWith("42")) {
        return false;
      }
      throw failure;
    }
  }
}

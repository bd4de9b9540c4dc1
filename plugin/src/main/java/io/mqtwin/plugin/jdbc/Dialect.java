package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Refusal;
import java.sql.DatabaseMetaData;
import java.sql.SQLException;
import java.util.List;

/** What differs between the supported databases. */
enum Dialect {
  POSTGRESQL,
  MYSQL,
  MARIADB;

  /**
   * The database ends a writer's connection that is silent for this long. That frees the locks of a
   * master which froze in the middle of a commit.
   */
  private static final int FROZEN_SECONDS = 15;

  static Dialect of(DatabaseMetaData database) throws SQLException, Refusal {
    String name = database.getDatabaseProductName();
    String version = database.getDatabaseProductVersion();
    int major = database.getDatabaseMajorVersion();
    if (version.contains("MariaDB")) {
      return MARIADB; // through MySQL's driver, its name and major version are MySQL's
    } else if (name.equals("MySQL") && major >= 8) {
      return MYSQL;
    } else if (name.equals("PostgreSQL") && major >= 13) {
      return POSTGRESQL;
    }
    throw new Refusal(
        String.format(
            "mqtwin cannot replicate a store in %s %s; use PostgreSQL 13, MySQL 8 or later ones,"
                + " MariaDB, or <kahaDB>",
            name, version));
  }

  String binaryType() {
    return this == POSTGRESQL ? "BYTEA" : "LONGBLOB";
  }

  String tableOptions() {
    return this == POSTGRESQL ? "" : " ENGINE=InnoDB";
  }

  /** The only collation under which different names, even "a" and "a ", never compare as equal. */
  String exactCollation() {
    return this == MYSQL ? "utf8mb4_0900_bin" : "utf8mb4_nopad_bin";
  }

  /**
   * A queue can grow from nothing to millions of rows before PostgreSQL's statistics follow, so the
   * plans that suit only a small table are switched off.
   */
  List<String> sessionSettings() {
    return this == POSTGRESQL
        ? List.of(
            "SET enable_seqscan = off",
            "SET enable_sort = off",
            "SET enable_incremental_sort = off",
            "SET enable_mergejoin = off",
            "SET enable_hashjoin = off",
            "SET jit = off")
        : List.of();
  }

  String writerSetting() {
    switch (this) {
      case POSTGRESQL:
        return "SET idle_in_transaction_session_timeout = " + FROZEN_SECONDS * 1000;
      case MARIADB:
        return "SET SESSION idle_transaction_timeout = " + FROZEN_SECONDS;
      default: // this holds outside a transaction too, so no read may keep the lock for that long
        return "SET SESSION wait_timeout = " + FROZEN_SECONDS;
    }
  }

  /**
   * The FROM and WHERE of one priority of one destination, as the table {@code M}. With the order
   * {@code CONTAINER, PRIORITY, ID}, the database can use no index but the plugin's.
   */
  String inBand(Tables tables) {
    return this == POSTGRESQL
        ? " FROM " + tables.messages + " M WHERE CONTAINER = ANY(ARRAY[?]) AND PRIORITY = ?"
        : String.format(
            " FROM %s M FORCE INDEX (%s) WHERE CONTAINER = ? AND PRIORITY = ?",
            tables.messages, tables.orderIndex);
  }
}

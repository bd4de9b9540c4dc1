package io.mqtwin.plugin.store;

import io.mqtwin.plugin.rig.JdbcTables;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.parallel.Isolated;

/** Runs the contract on a real database. A crash drops the store's connections. */
@Tag("database")
@Isolated
class JdbcStoreTest extends StoreContract {
  private JdbcTables tables;

  @Override
  Store openBlank() throws Exception {
    tables = new JdbcTables();
    return tables.startUnrecovered();
  }

  @Override
  Store openAfterCrash() throws Exception {
    tables.kill();
    return tables.startUnrecovered();
  }

  @AfterEach
  void disconnect() throws Exception {
    tables.close();
  }
}

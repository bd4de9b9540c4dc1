package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.jdbc.JdbcStore;
import io.mqtwin.plugin.store.Store;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import javax.sql.DataSource;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;
import org.apache.activemq.store.jdbc.adapter.MySqlJDBCAdapter;

/** ActiveMQ's tables in the real database that TEST_DATABASE_URL names, empty at first. */
public final class JdbcTables implements AutoCloseable {
  private static final String URL = System.getenv("TEST_DATABASE_URL");

  /** Of the newest start. */
  public JDBCPersistenceAdapter adapter;

  private final List<Connection> connections = new ArrayList<>();
  private boolean hasTables;

  public JdbcTables() throws SQLException {
    execute(
        "DROP TABLE IF EXISTS ACTIVEMQ_MSGS, ACTIVEMQ_ACKS, ACTIVEMQ_LOCK, MQTWIN_WRITER,"
            + " MQTWIN_COMMITS, MQTWIN_NAMES, MQTWIN_ACKED");
  }

  public static boolean isPostgresql() {
    return URL.startsWith("jdbc:postgresql");
  }

  /** A started adapter, as a broker without the plugin has it. */
  public JDBCPersistenceAdapter startStock() throws Exception {
    BrokerService broker = new BrokerService();
    broker.setUseJmx(false);
    adapter = new JDBCPersistenceAdapter();
    adapter.setBrokerService(broker);
    adapter.setDataSource(
        (DataSource)
            Proxy.newProxyInstance(
                getClass().getClassLoader(),
                new Class<?>[] {DataSource.class},
                (proxy, method, arguments) ->
                    method.getName().equals("getConnection") ? connect() : null));
    adapter.setUseLock(false);
    adapter.setCleanupPeriod(0);
    adapter.setCreateTablesOnStartup(!hasTables);
    if (!isPostgresql()) {
      adapter.setAdapter(new MySqlJDBCAdapter());
    }
    adapter.start();
    adapter.setCreateTablesOnStartup(true);
    adapter.getLastMessageBrokerSequenceId();
    hasTables = true;
    return adapter;
  }

  /** The store before its recovery. Those that were started earlier keep their connections. */
  public Store startUnrecovered() throws Exception {
    return JdbcStore.of(startStock(), 1 << 20);
  }

  public Store start() throws Exception {
    Store store = startUnrecovered();
    store.recover();
    return store;
  }

  /** Drops every connection, as the end of a broker's process does. */
  public void kill() throws SQLException {
    for (Connection connection : connections) {
      connection.abort(Runnable::run);
    }
    connections.clear();
  }

  public Connection connect() throws SQLException {
    String password = System.getenv("TEST_DATABASE_PASSWORD");
    Connection connection = DriverManager.getConnection(URL, "activemq", password);
    connections.add(connection);
    return connection;
  }

  public void execute(String sql) throws SQLException {
    try (Connection connection = connect();
        Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  public long count(String table) throws SQLException {
    try (Connection connection = connect();
        Statement statement = connection.createStatement();
        ResultSet row = statement.executeQuery("SELECT COUNT(*) FROM " + table)) {
      row.next();
      return row.getLong(1);
    }
  }

  @Override
  public void close() throws SQLException {
    kill();
  }
}

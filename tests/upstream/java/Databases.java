package io.mqtwin.upstream;

import java.sql.Connection;
import java.sql.SQLException;
import org.apache.commons.dbcp2.BasicDataSource;

/** Lends connections to the real database that stands in for the tests' embedded Derby. */
public final class Databases {
  private static final BasicDataSource POOL = new BasicDataSource();

  static {
    POOL.setUrl(System.getProperty("mqtwin.database"));
    POOL.setUsername("activemq");
    POOL.setPassword("secret");
    POOL.setMaxTotal(90);
    POOL.setMaxIdle(20);
  }

  private Databases() {}

  /** {@code shutdown} is Derby's property by which a test closes its database. */
  public static Connection connect(String shutdown) throws SQLException {
    if (shutdown != null && shutdown.equals("shutdown")) {
      throw new SQLException("Derby reports its shutdown so");
    }
    return POOL.getConnection();
  }
}

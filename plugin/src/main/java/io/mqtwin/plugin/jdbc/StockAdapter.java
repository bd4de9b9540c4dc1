package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import java.io.IOException;
import java.lang.reflect.Proxy;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.ToLongFunction;
import org.apache.activemq.openwire.OpenWireFormat;
import org.apache.activemq.store.jdbc.JDBCAdapter;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;
import org.apache.activemq.store.jdbc.LeaseDatabaseLocker;

/** Checks the settings of ActiveMQ's JDBC adapter, and takes over what it would do by itself. */
final class StockAdapter {
  private StockAdapter() {}

  static void refuseUnfitSettings(JDBCPersistenceAdapter adapter) throws Refusal {
    if (adapter.isUseExternalMessageReferences()) {
      throw new Refusal(
          "mqtwin needs useExternalMessageReferences=\"false\": otherwise the database holds no"
              + " bodies");
    }
    OpenWireFormat format =
        adapter.getWireFormat() instanceof OpenWireFormat
            ? (OpenWireFormat) adapter.getWireFormat()
            : null;
    if (format == null
        || format.isTightEncodingEnabled()
        || format.isCacheEnabled()
        || format.isSizePrefixDisabled()) {
      throw new Refusal(
          "mqtwin needs the default <wireFormat> of <jdbcPersistenceAdapter>; move the messages to"
              + " a store without that element");
    }
  }

  /** Call once the adapter has started, because asking for the default locker connects. */
  static void refuseUnfitLocker(JDBCPersistenceAdapter adapter) throws IOException {
    if (adapter.isUseLock() && adapter.getLocker() instanceof LeaseDatabaseLocker) {
      long leaseMillis = ((LeaseDatabaseLocker) adapter.getLocker()).getLockAcquireSleepInterval();
      long renewalMillis = adapter.getLockKeepAlivePeriod();
      if (renewalMillis <= 0 || renewalMillis >= leaseMillis) {
        throw new Refusal(
            String.format(
                "the lease of <lease-database-locker> lasts %d ms (lockAcquireSleepInterval) and"
                    + " its lockKeepAlivePeriod is %d ms, so a slave would take over from a healthy"
                    + " master; set lockKeepAlivePeriod=\"%d\" on <jdbcPersistenceAdapter>",
                leaseMillis, renewalMillis, leaseMillis / 2));
      }
    }
  }

  /**
   * Ends the adapter's periodic deletion of messages, which would make no event. Also answers its
   * question for a producer's last sequence number, for which it forgets consumed messages.
   */
  static void takeOver(JDBCPersistenceAdapter adapter, ToLongFunction<String> lastSequence)
      throws IOException {
    JDBCAdapter stock = adapter.getAdapter();
    adapter.setAdapter(
        (JDBCAdapter)
            Proxy.newProxyInstance(
                StockAdapter.class.getClassLoader(),
                new Class<?>[] {JDBCAdapter.class},
                (proxy, method, arguments) -> {
                  switch (method.getName()) {
                    case "doGetLastProducerSequenceId":
                      return lastSequence.applyAsLong(arguments[1].toString());
                    case "doDeleteOldMessages":
                    case "setStatements":
                    case "setMaxRows":
                      return null;
                    default:
                      return BrokerInternals.call(method, stock, arguments);
                  }
                }));
    // Wait for a deletion that has begun. It takes no message that a subscription holds.
    while (adapter.getScheduledThreadPoolExecutor().getActiveCount() > 0) {
      LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(10));
    }
  }
}

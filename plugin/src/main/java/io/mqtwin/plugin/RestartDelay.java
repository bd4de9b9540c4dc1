package io.mqtwin.plugin;

import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.PersistenceAdapter;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A shutdown hook that delays a broker's restart until the store's disk accepts a write again, and
 * its database, if it has one, answers.
 *
 * <p>Without the delay, a start that cannot write ActiveMQ's lock file would keep the lock and then
 * wait for it for ever, as would any slave. A start without its database would end the process.
 */
final class RestartDelay implements Runnable {
  private static final Logger LOG = LoggerFactory.getLogger(RestartDelay.class);
  private static final int PROBE_BYTES = 64 << 10;

  private final BrokerService service;
  private final PersistenceAdapter adapter;
  private final Store store;

  RestartDelay(BrokerService service, PersistenceAdapter adapter, Store store) {
    this.store = store;
    this.service = service;
    this.adapter = adapter;
  }

  @Override
  public void run() {
    Path folder = adapter.getDirectory().toPath();
    for (int tries = 0; service.isRestartRequested(); tries++) {
      try {
        probe(folder);
        store.probe();
        return;
      } catch (IOException failure) {
        if (tries % 60 == 0) {
          LOG.error(
              "mqtwin: the broker restarts once its store and {} can be written ({})",
              folder,
              "" + failure);
        }
      }
      try {
        TimeUnit.SECONDS.sleep(1);
      } catch (InterruptedException interrupted) {
        Thread.currentThread().interrupt();
        return;
      }
    }
  }

  private static void probe(Path folder) throws IOException {
    Path file = Files.createTempFile(Files.createDirectories(folder), "mqtwin", ".probe");
    try {
      Files.write(file, new byte[PROBE_BYTES], StandardOpenOption.WRITE, StandardOpenOption.SYNC);
    } finally {
      Files.deleteIfExists(file);
    }
  }
}

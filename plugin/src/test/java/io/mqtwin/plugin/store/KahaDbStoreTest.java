package io.mqtwin.plugin.store;

import io.mqtwin.plugin.rig.KahaDbFiles;
import java.io.File;
import java.nio.file.Path;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.MqtwinAdapters;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.util.FileSystemUtils;

/**
 * Runs the contract on KahaDB's real files. A crash is a copy of the files of an open store, which
 * is what a killed process leaves. A power cut, which also loses unsynced writes, is not simulated.
 */
class KahaDbStoreTest extends StoreContract {
  @TempDir Path folder;

  private PersistenceAdapter adapter;
  private int crashes;

  PersistenceAdapter newAdapter(BrokerService broker, File directory) {
    KahaDBPersistenceAdapter kahaDb = KahaDbFiles.newAdapter();
    kahaDb.setDirectory(directory);
    kahaDb.setBrokerService(broker);
    return kahaDb;
  }

  @Override
  Store openBlank() throws Exception {
    return start();
  }

  @Override
  Store openAfterCrash() throws Exception {
    Path crashed = directory();
    crashes++;
    FileSystemUtils.copyRecursively(crashed, directory());
    stop();
    return start();
  }

  @AfterEach
  void stop() throws Exception {
    adapter.stop();
  }

  private Store start() throws Exception {
    BrokerService broker = new BrokerService();
    broker.setUseJmx(false);
    broker.setDataDirectoryFile(directory().toFile());
    adapter = newAdapter(broker, directory().toFile());
    Store store = MqtwinAdapters.storeOf(adapter);
    adapter.start();
    return store;
  }

  private Path directory() {
    return folder.resolve("after-" + crashes + "-crashes");
  }
}

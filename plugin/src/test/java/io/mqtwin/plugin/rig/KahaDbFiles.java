package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.nio.file.Path;
import java.util.function.Consumer;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.MqtwinAdapters;
import org.springframework.util.FileSystemUtils;

/** One KahaDB on real files, which a test can stop, kill and start again. */
public final class KahaDbFiles {
  public static final int JOURNAL_FILE_BYTES = 256 << 10;

  public KahaDBPersistenceAdapter adapter;

  private final Path folder;
  private final Consumer<KahaDBPersistenceAdapter> settings;
  private int crashes;

  public KahaDbFiles(Path folder, Consumer<KahaDBPersistenceAdapter> settings) {
    this.folder = folder;
    this.settings = settings;
  }

  /** Has no timed checkpoint, which could write the index while a crash copies it. */
  public static KahaDBPersistenceAdapter newAdapter() {
    KahaDBPersistenceAdapter kahaDb = new KahaDBPersistenceAdapter();
    kahaDb.setJournalMaxFileLength(JOURNAL_FILE_BYTES);
    kahaDb.setJournalMaxWriteBatchSize(JOURNAL_FILE_BYTES / 4);
    kahaDb.setCheckpointInterval(0);
    kahaDb.setCleanupInterval(0);
    kahaDb.setUseLock(false);
    return kahaDb;
  }

  public Store start() throws Exception {
    BrokerService broker = new BrokerService();
    broker.setUseJmx(false);
    broker.setDataDirectoryFile(directory().toFile());
    adapter = newAdapter();
    adapter.setDirectory(directory().toFile());
    adapter.setBrokerService(broker);
    settings.accept(adapter);
    Store store = MqtwinAdapters.storeOf(adapter);
    adapter.start();
    store.recover();
    return store;
  }

  /** The next start finds a copy of the open files, which is what a killed process leaves. */
  public void kill() throws Exception {
    Path crashed = directory();
    crashes++;
    FileSystemUtils.copyRecursively(crashed, directory());
    adapter.stop();
    FileSystemUtils.deleteRecursively(crashed);
  }

  /** Writes the index, and deletes the journal files that KahaDB no longer needs. */
  public void cleanUp() throws IOException {
    adapter.checkpoint(true);
  }

  private Path directory() {
    return folder.resolve("after-" + crashes + "-crashes");
  }
}

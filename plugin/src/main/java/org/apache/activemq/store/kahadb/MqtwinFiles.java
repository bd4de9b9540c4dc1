package org.apache.activemq.store.kahadb;

import java.io.IOException;
import java.nio.channels.FileChannel;
import java.nio.file.NoSuchFileException;
import java.nio.file.StandardOpenOption;
import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;
import org.apache.activemq.store.kahadb.data.KahaCommitCommand;
import org.apache.activemq.store.kahadb.data.KahaRewrittenDataFileCommand;
import org.apache.activemq.store.kahadb.data.KahaTraceCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.disk.journal.DataFile;
import org.apache.activemq.store.kahadb.disk.journal.Location;

/**
 * Makes up for two ways in which the files of KahaDB's journal can take back a commit.
 *
 * <p>KahaDB syncs only the file that it is writing, and not one that it has just left.
 *
 * <p>It also copies old acks into a file that is numbered after the one being written. A start that
 * finds that file last applies them again, and so removes whatever has since been stored under the
 * same keys.
 */
final class MqtwinFiles {
  private static final int COMMIT_BYTES = 4096;

  private final KahaDBStore store;
  private int syncedBefore;
  private int passed;

  /** Call when the store has started. */
  MqtwinFiles(KahaDBStore store) {
    this.store = store;
    syncedBefore = current();
  }

  int current() {
    return store.journal.getCurrentDataFileId();
  }

  /** Returns when the command is on disk, and all that was written before it. */
  void write(JournalCommand<?> command) throws IOException {
    store.journal.getCurrentDataFile(COMMIT_BYTES); // so a commit is not what starts a new file
    syncThoseLeft();
    store.store(command, true, null, null);
    syncThoseLeft();
  }

  /** Moves the place from which a start recovers past any copied acks. */
  void passCopiedAcks(KahaTransactionInfo unused) throws IOException {
    boolean lieAhead =
        store.journal.getFileMap().values().stream()
            .anyMatch(file -> holdsCopiedAcks(file) && file.getDataFileId() > passed);
    if (lieAhead) {
      while (Collections.max(store.journal.getFileMap().keySet()) > current()) {
        store.journal.rotateWriteFile();
      }
      write(new KahaCommitCommand().setTransactionInfo(unused)); // a trace does not move it
      store.checkpoint(false);
      passed = current();
    }
  }

  /**
   * At a start. KahaDB knows a file of copied acks for one only if it has just come to it, and
   * skips it while the file that they were copied from is still there. One that lies past the file
   * being written has been made since the start.
   */
  boolean hasAppliedCopiedAcks() throws IOException {
    Map<Integer, DataFile> files = store.journal.getFileMap();
    for (DataFile file : files.values()) {
      if (holdsCopiedAcks(file) && file.getDataFileId() <= current()) {
        Location first = store.journal.getNextLocation(new Location(file.getDataFileId(), 0));
        Object copy = first == null ? null : store.load(first);
        if (copy instanceof KahaRewrittenDataFileCommand
            && !files.containsKey(((KahaRewrittenDataFileCommand) copy).getSourceDataFileId())) {
          return true;
        }
      }
    }
    return false;
  }

  private static boolean holdsCopiedAcks(DataFile file) {
    return file.getTypeCode() != DataFile.STANDARD_LOG_FILE;
  }

  private void syncThoseLeft() throws IOException {
    int current = current();
    if (current == syncedBefore) {
      return;
    }
    // Writes are made in order, so after this one the system has all that came before.
    store.store(new KahaTraceCommand().setMessage("mqtwin"), true, null, null);
    var files = new TreeMap<>(store.journal.getFileMap());
    for (DataFile file : files.subMap(syncedBefore, current).values()) {
      try (FileChannel left = FileChannel.open(file.getFile().toPath(), StandardOpenOption.WRITE)) {
        left.force(false);
      } catch (NoSuchFileException freed) {
        // Nothing in it is needed.
      }
    }
    syncedBefore = current;
  }
}

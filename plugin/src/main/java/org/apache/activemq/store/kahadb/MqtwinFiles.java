package org.apache.activemq.store.kahadb;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.NoSuchFileException;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.TreeMap;
import org.apache.activemq.store.kahadb.data.KahaCommitCommand;
import org.apache.activemq.store.kahadb.data.KahaRewrittenDataFileCommand;
import org.apache.activemq.store.kahadb.data.KahaTraceCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.disk.journal.DataFile;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.store.kahadb.disk.page.Transaction;
import org.apache.activemq.util.ByteSequence;

/**
 * Works around two ways in which KahaDB's handling of journal files can undo a commit.
 *
 * <p>First, KahaDB syncs only the file that it is writing, and not one that it has just left. A
 * power cut could lose the start of a transaction whose commit is on disk. So {@link #write} also
 * syncs the files that were left.
 *
 * <p>Second, ack compaction copies old acks from a source file into a file that is numbered after
 * the one being written. A start that finds such a copy as the last file applies its acks again,
 * which removes whatever has since been stored under the same keys. KahaDB then goes on writing in
 * that file, which a later recovery may skip entirely. So {@link #passCopiedAcks} moves both
 * writing and recovery beyond the copies.
 */
final class MqtwinFiles {
  private static final int COMMIT_BYTES = 4096;
  private static final int MAX_COPIES_AHEAD = 8;

  /** The result of {@link #sourceOf} for an ordinary journal file. */
  static final int NO_COPY = -1;

  private final KahaDBStore store;

  /** All journal files with a lower number are known to be on disk. */
  private int firstUnsyncedFile;

  /**
   * True if this start's recovery reached a file of copied acks whose source file is gone. KahaDB
   * skips a copy whose source still exists.
   */
  final boolean hasAppliedCopiedAcks;

  /** Call when the store has started. */
  MqtwinFiles(KahaDBStore store) throws IOException {
    this.store = store;
    firstUnsyncedFile = current();
    // KahaDB knows that a file is a copy only if this recovery reached it, or this run made it.
    var files = files();
    boolean applied = false;
    for (DataFile file : files.headMap(current(), true).values()) {
      if (file.getTypeCode() != DataFile.STANDARD_LOG_FILE) {
        int source = sourceOf(store, file.getDataFileId());
        applied |= source != NO_COPY && !files.containsKey(source);
      }
    }
    hasAppliedCopiedAcks = applied;
  }

  /** The number of the journal file that is being written. */
  int current() {
    return store.journal.getCurrentDataFileId();
  }

  /** Writes a command, and returns when it and all earlier writes are on disk. */
  Location write(JournalCommand<?> command) throws IOException {
    store.journal.getCurrentDataFile(COMMIT_BYTES); // so that a commit never starts a new file
    syncEarlierFiles();
    Location written = store.store(command, true, null, null);
    syncEarlierFiles();
    return written;
  }

  /**
   * Like {@link #write}, and returns a receipt with which {@link #containsWrite} finds the command.
   */
  String writeForReceipt(JournalCommand<?> command) throws IOException {
    Location at = write(command);
    int digest = digest(store.toByteSequence(command));
    return at.getDataFileId() + ":" + at.getOffset() + ":" + at.getSize() + ":" + digest;
  }

  /**
   * False if the journal was restored from a backup made before the receipt's write. A file that
   * KahaDB has deleted since counts as having contained the write.
   */
  boolean containsWrite(String receipt) {
    int[] parts = Arrays.stream(receipt.split(":")).mapToInt(Integer::parseInt).toArray();
    if (!files().containsKey(parts[0])) {
      return parts[0] < current();
    }
    Location at = new Location(parts[0], parts[1]);
    at.setSize(parts[2]);
    try {
      return digest(store.journal.read(at)) == parts[3];
    } catch (IOException unreadable) {
      return false;
    }
  }

  private static int digest(ByteSequence bytes) {
    return ByteBuffer.wrap(bytes.data, bytes.offset, bytes.length).hashCode();
  }

  /** The number of the file whose acks were copied into {@code file}, or {@link #NO_COPY}. */
  static int sourceOf(KahaDBStore store, int file) throws IOException {
    Location first = store.journal.getNextLocation(new Location(file, 0));
    Object command = first == null || first.getDataFileId() != file ? null : store.load(first);
    return command instanceof KahaRewrittenDataFileCommand
        ? ((KahaRewrittenDataFileCommand) command).getSourceDataFileId()
        : NO_COPY;
  }

  /**
   * True if a start could reach a copy whose source KahaDB is free to delete, or if many copies lie
   * ahead. Call under the index lock. Passing every copy at once would leave a new file each time,
   * whose acks KahaDB would copy in turn.
   */
  boolean mustPassCopiedAcks(Transaction tx) throws IOException {
    List<Integer> ahead = new ArrayList<>(files().tailMap(current(), false).keySet());
    ahead.retainAll(store.metadata.ackMessageFileMap.keySet()); // those that are complete
    if (ahead.size() > MAX_COPIES_AHEAD) {
      return true;
    }
    for (int copy : ahead) {
      if (!containsMessages(tx, sourceOf(store, copy))) {
        return true;
      }
    }
    return false;
  }

  private boolean containsMessages(Transaction tx, int file) throws IOException {
    for (var stored : store.storedDestinations.values()) {
      var from = stored.locationIndex.iterator(tx, new Location(file, 0));
      if (from.hasNext() && from.next().getKey().getDataFileId() == file) {
        return true;
      }
    }
    return false;
  }

  /**
   * Starts a new journal file beyond all copies, and makes the next recovery begin in that file.
   */
  void passCopiedAcks(KahaTransactionInfo emptyTransaction) throws IOException {
    do {
      store.journal.rotateWriteFile();
    } while (files().lastKey() > current());
    // An empty commit moves the point at which recovery begins. A trace command would not.
    write(new KahaCommitCommand().setTransactionInfo(emptyTransaction));
    store.checkpoint(false);
  }

  private TreeMap<Integer, DataFile> files() {
    return new TreeMap<>(store.journal.getFileMap());
  }

  private void syncEarlierFiles() throws IOException {
    int current = current();
    if (current == firstUnsyncedFile) {
      return;
    }
    // KahaDB writes in order, so after this write the operating system has all earlier ones.
    store.store(new KahaTraceCommand().setMessage("mqtwin"), true, null, null);
    for (DataFile file : files().subMap(firstUnsyncedFile, current).values()) {
      try (FileChannel left = FileChannel.open(file.getFile().toPath(), StandardOpenOption.WRITE)) {
        left.force(false);
      } catch (NoSuchFileException freed) {
        // KahaDB has deleted the file, so nothing in it is needed.
      }
    }
    firstUnsyncedFile = current;
  }
}

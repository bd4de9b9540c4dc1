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
 * Makes up for two ways in which the files of KahaDB's journal can take back a commit.
 *
 * <p>KahaDB syncs only the file that it is writing, and not one that it has just left.
 *
 * <p>It also copies old acks into a file that is numbered after the one being written. A start that
 * finds that file last applies them again, and so removes whatever has since been stored under the
 * same keys. It then goes on writing in that file, which a later recovery may skip whole.
 */
final class MqtwinFiles {
  private static final int COMMIT_BYTES = 4096;
  private static final int MAX_COPIES_AHEAD = 8;
  static final int NO_COPY = -1;

  private final KahaDBStore store;
  private int syncedBefore;

  /** True if the start came to a copy whose source has gone; it skips any other. */
  final boolean hasAppliedCopiedAcks;

  /** Call when the store has started. */
  MqtwinFiles(KahaDBStore store) throws IOException {
    this.store = store;
    syncedBefore = current();
    // KahaDB knows the type of a copy only if it has just come to it, or made it since.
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

  int current() {
    return store.journal.getCurrentDataFileId();
  }

  /** Returns when the command is on disk, and all that was written before it. */
  Location write(JournalCommand<?> command) throws IOException {
    store.journal.getCurrentDataFile(COMMIT_BYTES); // so a commit is not what starts a new file
    syncThoseLeft();
    Location written = store.store(command, true, null, null);
    syncThoseLeft();
    return written;
  }

  /** Writes a command, and returns what {@link #hasHeld} needs to look for it. */
  String writeForReceipt(JournalCommand<?> command) throws IOException {
    Location at = write(command);
    int digest = digest(store.toByteSequence(command));
    return at.getDataFileId() + ":" + at.getOffset() + ":" + at.getSize() + ":" + digest;
  }

  /** False if the journal is a copy from before that write. */
  boolean hasHeld(String receipt) {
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

  /** The file whose acks this one begins with. */
  static int sourceOf(KahaDBStore store, int file) throws IOException {
    Location first = store.journal.getNextLocation(new Location(file, 0));
    Object command = first == null || first.getDataFileId() != file ? null : store.load(first);
    return command instanceof KahaRewrittenDataFileCommand
        ? ((KahaRewrittenDataFileCommand) command).getSourceDataFileId()
        : NO_COPY;
  }

  /**
   * Under the index's lock: could a start come to a copy whose source has been freed? To pass every
   * copy would leave a new file each time, whose acks KahaDB would copy in turn.
   */
  boolean mustPassCopiedAcks(Transaction tx) throws IOException {
    List<Integer> ahead = new ArrayList<>(files().tailMap(current(), false).keySet());
    ahead.retainAll(store.metadata.ackMessageFileMap.keySet()); // those that are complete
    if (ahead.size() > MAX_COPIES_AHEAD) {
      return true;
    }
    for (int copy : ahead) {
      if (!holdsMessages(tx, sourceOf(store, copy))) {
        return true;
      }
    }
    return false;
  }

  private boolean holdsMessages(Transaction tx, int file) throws IOException {
    for (var stored : store.storedDestinations.values()) {
      var from = stored.locationIndex.iterator(tx, new Location(file, 0));
      if (from.hasNext() && from.next().getKey().getDataFileId() == file) {
        return true;
      }
    }
    return false;
  }

  /** Starts a new file, and moves the place from which a start recovers into it. */
  void passCopiedAcks(KahaTransactionInfo unused) throws IOException {
    do {
      store.journal.rotateWriteFile();
    } while (files().lastKey() > current());
    write(new KahaCommitCommand().setTransactionInfo(unused)); // a trace does not move it
    store.checkpoint(false);
  }

  private TreeMap<Integer, DataFile> files() {
    return new TreeMap<>(store.journal.getFileMap());
  }

  private void syncThoseLeft() throws IOException {
    int current = current();
    if (current == syncedBefore) {
      return;
    }
    // Writes are made in order, so after this one the system has all that came before.
    store.store(new KahaTraceCommand().setMessage("mqtwin"), true, null, null);
    for (DataFile file : files().subMap(syncedBefore, current).values()) {
      try (FileChannel left = FileChannel.open(file.getFile().toPath(), StandardOpenOption.WRITE)) {
        left.force(false);
      } catch (NoSuchFileException freed) {
        // Nothing in it is needed.
      }
    }
    syncedBefore = current;
  }
}

package io.mqtwin.plugin.store;

import java.io.IOException;
import java.util.function.Predicate;

/**
 * A store that supports two-phase commit, so that {@link MultiJournalStore} can combine several.
 * Each KahaDB instance of an mKahaDB is one journal.
 */
public interface Journal extends Store {
  /** One journal's share of a batch that spans several journals. */
  interface Branch extends Batch {
    /**
     * Writes the changes to disk without showing them to any reader. Returns a receipt: the
     * branch's id, a space, and whatever {@link Journal#hasPrepared} needs to find the write again.
     */
    String prepare() throws IOException;

    /** Commits the prepared changes, without waiting for the disk. */
    void complete() throws IOException;
  }

  /** Identifies the journal, and stays the same when the broker restarts. */
  String name();

  @Override
  Branch begin();

  /** False if the journal was restored from a backup that is older than the receipt. */
  boolean hasPrepared(String receipt) throws IOException;

  /**
   * Durably ends each branch that a crash left prepared: commits it if {@code isCommitted} accepts
   * its id, and otherwise rolls it back.
   */
  void resolve(Predicate<String> isCommitted) throws IOException;
}

package io.mqtwin.plugin.store;

import java.io.IOException;
import java.util.function.Predicate;

/** A store that can be one of several in a broker, as its batches can commit in two steps. */
public interface Journal extends Store {
  /** One journal's share of a batch. */
  interface Branch extends Batch {
    /**
     * Returns when the changes are on disk. No reader sees them yet. The receipt is the branch's
     * id, a space, and what {@link Journal#hasPrepared} needs.
     */
    String prepare() throws IOException;

    /** Commits what is prepared, and does not wait for the disk. */
    void complete() throws IOException;
  }

  /** The same in each run of the broker. */
  String name();

  @Override
  Branch begin();

  /** False if the journal has been restored from a copy that was made before that prepare. */
  boolean hasPrepared(String receipt) throws IOException;

  /** Durably commits each branch that a crash left prepared, if its id passes; else undoes it. */
  void resolve(Predicate<String> isCommitted) throws IOException;
}

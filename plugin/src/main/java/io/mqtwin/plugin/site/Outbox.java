package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;

/**
 * The frames of one epoch that the primary has committed and Kafka has not confirmed. They are the
 * exposure: what a disaster would lose now. Capture fetches frames here, appends them to Kafka, and
 * confirms them.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>Each frame is written in the same store transaction as the changes that it describes: as an
 *       internal record, numbered by its first sequence, or as one of the {@link Outlines}.
 *   <li>Capture gets a frame only after that transaction is on disk.
 *   <li>A frame never changes, so a frame that is sent twice is identical both times.
 *   <li>A frame is deleted only after Kafka has confirmed it, unless the whole outbox is purged or
 *       the site begins another role or epoch.
 * </ul>
 *
 * <p>The class errs towards sending a frame again: a confirmation reaches the disk only later, so a
 * crash can forget it. Readers of the Kafka log drop the repeats.
 */
public final class Outbox {
  private static final long MAX_CACHED_BYTES = 8 << 20;

  /** With this much unconfirmed, a fetch does not wait for more frames to gather. */
  private static final long GATHERED_ENOUGH_BYTES = 1 << 20;

  private static final int MAX_FRAMES_PER_TRIM = 2000;

  public final long epoch;

  /**
   * True if the frames were discarded, so that {@link #confirmed} no longer shows what Kafka has.
   */
  public final boolean purged;

  public final RecentAdds recentAdds = new RecentAdds();

  final Outlines outlines = new Outlines();

  private final Store store;
  private final String queue;

  /**
   * The newest unconfirmed frames by first sequence, so that most fetches do not read the store.
   */
  private final TreeMap<Long, Frame> cached = new TreeMap<>();

  // Each kind of waiter has its own monitor, so that a commit wakes only the fetches.
  private final Object gathering = new Object();
  private final Object confirming = new Object();

  /**
   * The highest sequence that a synchronous client has waited for. Guarded by {@code gathering}.
   */
  private long awaitedSequence;

  private long cachedBytes;
  private Frame.Head head;
  private long confirmed;

  /** From capture: a Kafka offset before which the log contains no seal of this epoch. */
  private String bookmark;

  /** The sequence up to which confirmed frames have been deleted from the store. */
  private long trimmedSequence;

  Outbox(Store store, SiteState state) throws IOException {
    this.store = store;
    purged = state.has(SiteState.PURGED);
    head = state.head();
    epoch = head.position.epoch;
    queue = Destinations.OUTBOX + epoch;
    confirmed = state.number(SiteState.CONFIRMED);
    bookmark = state.text(SiteState.BOOKMARK);
    String newest = store.lastKey(queue);
    if (newest != null) {
      Frame.Head stored = load(InternalRecords.numberOf(newest)).head();
      head = head.position.isBefore(stored.position) ? stored : head;
    }
  }

  /** The end of the newest frame that is on disk. */
  public synchronized Frame.Head head() {
    return head;
  }

  /** The sequence up to which Kafka has confirmed every frame. */
  public synchronized long confirmed() {
    return confirmed;
  }

  /** A position that Kafka must have, for a failover to keep the stored message with that key. */
  public Position commitOfAdd(String key) {
    long end = recentAdds.endOf(key);
    return end < 0 ? head().position : new Position(epoch, end);
  }

  public synchronized long unconfirmedEvents() {
    return head.position.sequence - confirmed;
  }

  /** The size of the frames that are stored as records, or outlined and not yet confirmed. */
  long bytes() throws IOException {
    long stored = store.bytes(queue);
    return stored + outlines.after(confirmed()).stream().mapToLong(each -> each.bytes.length).sum();
  }

  /**
   * The age of the oldest frame that Kafka has not confirmed, or 0 if there is none. That frame may
   * be missing after a run without the plugin, and the site must then still answer a reseed.
   */
  public long ageMillis() throws IOException {
    long after = confirmed();
    Frame oldest = after >= head().position.sequence ? null : frameAt(after + 1);
    return oldest == null ? 0 : Math.max(System.currentTimeMillis() - oldest.time, 0);
  }

  /** Returns the state with this outbox's head, confirmed sequence and bookmark. */
  synchronized SiteState describe(SiteState state) {
    return state.with(head).with(SiteState.CONFIRMED, confirmed).with(SiteState.BOOKMARK, bookmark);
  }

  /** Adds frames to the batch as records. */
  void store(Store.Batch batch, List<Frame> frames) throws IOException {
    for (Frame frame : frames) {
      batch.add(InternalRecords.add(queue, frame.first, frame.bytes), null);
    }
  }

  /** Call at a start, if the state allows outlines. Adds their frames to the batch as records. */
  void recoverOutlines(Store.Batch batch) throws IOException {
    store.readOutlines(
        Destinations.STATE,
        frame -> {
          Position next = new Position(epoch, head().position.sequence + 1);
          if (frame.epoch != epoch || frame.first != next.sequence) {
            throw new Refusal("the journal has no frame that starts at " + next);
          }
          store(batch, List.of(frame));
          publish(frame.head());
        });
  }

  /** Keeps a new frame in memory. Capture cannot fetch it before {@link #publish}. */
  synchronized void cache(Frame frame) {
    cached.put(frame.first, frame);
    cachedBytes += frame.bytes.length;
    while (cachedBytes > MAX_CACHED_BYTES) {
      cachedBytes -= cached.pollFirstEntry().getValue().bytes.length;
    }
  }

  /** Makes the frames up to {@code durable} available to capture. Call after their commit. */
  synchronized void publish(Frame.Head durable) {
    head = durable;
    notifyAll();
  }

  /**
   * Waits up to {@code millis} for more frames, so that capture appends larger batches. Does not
   * wait if plenty are ready, or if a synchronous client waits for a sequence beyond {@code after}.
   * Nor does it wait after a frame that such a client waited for, as that client's next request is
   * likely to follow.
   */
  public void gather(long after, long millis) throws InterruptedException {
    synchronized (this) {
      if (millis <= 0 || cachedBytes >= GATHERED_ENOUGH_BYTES || isBackedUp()) {
        return;
      }
    }
    synchronized (gathering) {
      if (awaitedSequence < after || awaitedSequence == 0) {
        gathering.wait(millis);
      }
    }
  }

  /**
   * The frames that follow sequence {@code after}, ending with the one that reaches {@code
   * maxBytes}. If there is none yet, waits up to {@code waitMillis} for one.
   */
  public List<byte[]> fetch(long after, long maxBytes, long waitMillis)
      throws IOException, InterruptedException {
    long end = awaitBeyond(after, waitMillis);
    List<byte[]> frames = new ArrayList<>();
    long bytes = 0;
    for (long next = after + 1; next <= end && bytes < maxBytes; ) {
      Frame frame = frameAt(next);
      if (frame == null && confirmed() < next) {
        throw new Refusal("the outbox has no frame that starts at " + new Position(epoch, next));
      } else if (frame == null) {
        break; // it has been confirmed meanwhile
      }
      frames.add(frame.bytes);
      bytes += frame.bytes.length;
      next = frame.last + 1;
    }
    return frames;
  }

  /** Records, in memory, that Kafka has every frame up to a sequence, and wakes waiting clients. */
  public void confirm(long sequence, String newBookmark) throws Refusal {
    advanceConfirmed(sequence, newBookmark);
    synchronized (confirming) {
      confirming.notifyAll();
    }
  }

  private synchronized void advanceConfirmed(long sequence, String newBookmark) throws Refusal {
    if (sequence > head.position.sequence) {
      throw new Refusal(
          "sequence " + sequence + " was confirmed, and the site is at " + head.position);
    }
    if (sequence > confirmed) {
      confirmed = sequence;
      bookmark = newBookmark;
    }
    while (!cached.isEmpty() && cached.firstKey() <= confirmed) {
      cachedBytes -= cached.pollFirstEntry().getValue().bytes.length;
    }
  }

  public synchronized boolean hasConfirmed(long sequence) {
    return !purged && confirmed >= sequence;
  }

  /**
   * Waits up to {@code millis} for the next confirmation, unless Kafka already has the sequence.
   * Returns whether Kafka has it; false can come early, so callers loop.
   */
  public boolean awaitConfirmed(long sequence, long millis) throws InterruptedException {
    synchronized (gathering) {
      awaitedSequence = Math.max(awaitedSequence, sequence);
      gathering.notifyAll();
    }
    synchronized (confirming) {
      if (!hasConfirmed(sequence)) {
        confirming.wait(millis);
      }
    }
    return hasConfirmed(sequence);
  }

  /** True if Kafka has confirmed more since the last trim. */
  synchronized boolean hasNewConfirmation() {
    return trimmedSequence < confirmed;
  }

  /** True if capture is so far behind that frames are read back from the store. */
  synchronized boolean isBackedUp() {
    return confirmed < head.position.sequence && !cached.containsKey(confirmed + 1);
  }

  /**
   * Adds the removal of some confirmed frames to the batch, and returns true if more may remain.
   * The caller must save the site's state in the same batch, as the state then is the only record
   * of how far those frames went.
   */
  boolean trim(Store.Batch batch) throws IOException {
    long upTo = confirmed();
    int removed = 0;
    for (Store.Pending frame : store.page(queue, -1, MAX_FRAMES_PER_TRIM)) {
      long first = InternalRecords.numberOf(frame.key);
      if (first <= upTo) {
        batch.remove(InternalRecords.remove(queue, first));
        removed++;
      }
    }
    if (removed < MAX_FRAMES_PER_TRIM) {
      synchronized (this) {
        trimmedSequence = upTo;
      }
    }
    return removed == MAX_FRAMES_PER_TRIM;
  }

  private synchronized long awaitBeyond(long after, long waitMillis) throws InterruptedException {
    long deadlineNanos = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(waitMillis);
    while (head.position.sequence <= after && deadlineNanos - System.nanoTime() > 0) {
      TimeUnit.NANOSECONDS.timedWait(this, deadlineNanos - System.nanoTime());
    }
    return head.position.sequence;
  }

  /** Null if there is none. */
  private Frame frameAt(long first) throws IOException {
    Frame frame;
    synchronized (this) {
      frame = cached.get(first);
    }
    frame = frame == null ? outlines.at(first) : frame;
    return frame == null ? load(first) : frame;
  }

  private Frame load(long first) throws IOException {
    byte[] bytes = InternalRecords.read(store, queue, first);
    return bytes == null ? null : Frame.parse(bytes);
  }
}

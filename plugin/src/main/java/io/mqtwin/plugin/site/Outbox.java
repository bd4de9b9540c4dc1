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
 * One epoch's frames that Kafka has not confirmed. Each is a note under its first sequence, written
 * in the transaction of the changes that it describes and never changed, so a frame that is sent
 * twice is the same twice.
 */
public final class Outbox {
  private static final long MAX_CACHED_BYTES = 8 << 20;
  private static final long ENOUGH_BYTES = 1 << 20;
  private static final int MAX_TRIMMED = 2000;

  public final long epoch;

  /** Its frames were given up, so `confirmed` no longer says what Kafka has. */
  public final boolean purged;

  private final Store store;
  private final String queue;
  private final TreeMap<Long, Frame> cached = new TreeMap<>();

  // Each kind of waiter has a monitor of its own, so that a commit wakes none that it cannot help.
  private final Object gathering = new Object();
  private final Object confirming = new Object();

  /** The highest sequence that a client has waited for. Guarded by {@code gathering}. */
  private long awaited;

  private long cachedBytes;
  private Frame.Head head;
  private long confirmed;
  private String bookmark;
  private long trimmed;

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

  public synchronized Frame.Head head() {
    return head;
  }

  public synchronized long confirmed() {
    return confirmed;
  }

  public synchronized long unconfirmedEvents() {
    return head.position.sequence - confirmed;
  }

  /** The age of the oldest frame that Kafka has not confirmed, or 0. */
  public long ageMillis() throws IOException {
    long after = confirmed();
    try {
      return after >= head().position.sequence
          ? 0
          : Math.max(System.currentTimeMillis() - frameAt(after + 1).time, 0);
    } catch (Refusal confirmedMeanwhile) {
      return 0;
    }
  }

  /** The state with this outbox's progress in it. */
  synchronized SiteState describe(SiteState state) {
    return state.with(head).with(SiteState.CONFIRMED, confirmed).with(SiteState.BOOKMARK, bookmark);
  }

  void write(Store.Batch batch, Frame frame) throws IOException {
    batch.add(InternalRecords.add(queue, frame.first, frame.bytes), null);
    synchronized (this) {
      cached.put(frame.first, frame);
      cachedBytes += frame.bytes.length;
      while (cachedBytes > MAX_CACHED_BYTES) {
        cachedBytes -= cached.pollFirstEntry().getValue().bytes.length;
      }
    }
  }

  /** Lets capture have the frames up to {@code durable}. */
  synchronized void publish(Frame.Head durable) {
    head = durable;
    notifyAll();
  }

  /** Lets more frames come, unless a client waits for one after a sequence, or many are there. */
  public void gather(long after, long millis) throws InterruptedException {
    synchronized (this) {
      if (millis <= 0 || cachedBytes >= ENOUGH_BYTES || isBackedUp()) {
        return;
      }
    }
    synchronized (gathering) {
      if (awaited <= after) {
        gathering.wait(millis);
      }
    }
  }

  /** The frames that follow a sequence, waiting for one if there is none yet. */
  public List<byte[]> fetch(long after, long maxBytes, long waitMillis)
      throws IOException, InterruptedException {
    long end = awaitBeyond(after, waitMillis);
    List<byte[]> frames = new ArrayList<>();
    long bytes = 0;
    for (long next = after + 1; next <= end && bytes < maxBytes; ) {
      Frame frame = frameAt(next);
      frames.add(frame.bytes);
      bytes += frame.bytes.length;
      next = frame.last + 1;
    }
    return frames;
  }

  /** Notes that Kafka has all up to a sequence. A crash may forget it, which causes repeats. */
  public void confirm(long sequence, String newBookmark) throws Refusal {
    forget(sequence, newBookmark);
    synchronized (confirming) {
      confirming.notifyAll();
    }
  }

  private synchronized void forget(long sequence, String newBookmark) throws Refusal {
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

  public boolean awaitConfirmed(long sequence, long millis) throws InterruptedException {
    synchronized (gathering) {
      awaited = Math.max(awaited, sequence);
      gathering.notifyAll();
    }
    synchronized (confirming) {
      if (!hasConfirmed(sequence)) {
        confirming.wait(millis);
      }
    }
    return hasConfirmed(sequence);
  }

  /** True if confirmed frames are still in the store. */
  synchronized boolean needsTrim() {
    return trimmed < confirmed;
  }

  /** True if capture is so far behind that frames are read back from the store. */
  synchronized boolean isBackedUp() {
    return confirmed < head.position.sequence && !cached.containsKey(confirmed + 1);
  }

  /** Removes some confirmed frames, and says if there are more. The batch must store the state. */
  boolean trim(Store.Batch batch) throws IOException {
    long upTo = confirmed();
    int removed = 0;
    for (Store.Pending frame : store.page(queue, -1, MAX_TRIMMED)) {
      long first = InternalRecords.numberOf(frame.key);
      if (first <= upTo) {
        batch.remove(InternalRecords.remove(queue, first));
        removed++;
      }
    }
    if (removed < MAX_TRIMMED) {
      synchronized (this) {
        trimmed = upTo;
      }
    }
    return removed == MAX_TRIMMED;
  }

  private synchronized long awaitBeyond(long after, long waitMillis) throws InterruptedException {
    long deadline = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(waitMillis);
    while (head.position.sequence <= after && deadline - System.nanoTime() > 0) {
      TimeUnit.NANOSECONDS.timedWait(this, deadline - System.nanoTime());
    }
    return head.position.sequence;
  }

  private Frame frameAt(long first) throws IOException {
    synchronized (this) {
      Frame frame = cached.get(first);
      if (frame != null) {
        return frame;
      }
    }
    return load(first);
  }

  private Frame load(long first) throws IOException {
    byte[] bytes = InternalRecords.read(store, queue, first);
    if (bytes == null) {
      throw new Refusal("the outbox has no frame that starts at " + new Position(epoch, first));
    }
    return Frame.parse(bytes);
  }
}

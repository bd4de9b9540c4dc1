package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Frame;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;

/**
 * The frames of an outbox that are whole only in memory, and on disk only as outlines.
 *
 * <p>Storing a frame as a record writes its bodies a second time, and costs three index entries.
 * Kafka confirms most frames within milliseconds. So while it keeps up, a commit writes only an
 * outline, from which a start can make the frame again.
 *
 * <p>Invariant: outlines follow only a stored state that allows them, and the batch that stores the
 * next state also stores, as records, all outlined frames which that state does not count as
 * confirmed. So the state, the records and the outlines after the state are the whole outbox.
 */
final class Outlines {
  static final long MAX_BYTES = 8 << 20;

  private final TreeMap<Long, Frame> frames = new TreeMap<>();
  private long bytes;

  /** Call when the batch with these outlines has committed. */
  synchronized void add(List<Frame> committed) {
    for (Frame frame : committed) {
      frames.put(frame.first, frame);
      bytes += frame.bytes.length;
    }
  }

  /** Call when a batch with the state has committed. */
  synchronized void clear() {
    frames.clear();
    bytes = 0;
  }

  /** Only the committer may call this, and not between describing a state and storing it. */
  synchronized void forgetUpTo(long confirmed) {
    while (!frames.isEmpty() && frames.firstKey() <= confirmed) {
      bytes -= frames.pollFirstEntry().getValue().bytes.length;
    }
  }

  synchronized Frame at(long first) {
    return frames.get(first);
  }

  synchronized List<Frame> after(long sequence) {
    return new ArrayList<>(frames.tailMap(sequence, false).values());
  }

  synchronized long bytes() {
    return bytes;
  }
}

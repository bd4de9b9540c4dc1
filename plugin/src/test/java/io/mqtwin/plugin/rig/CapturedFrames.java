package io.mqtwin.plugin.rig;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.EventPieces;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.FrameHeader;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeMap;
import java.util.stream.Collectors;

/** Stands in for capture and Kafka: one epoch's frames, checked to form one unbroken hash chain. */
public final class CapturedFrames {
  private final TreeMap<Long, Frame> frames = new TreeMap<>();

  /** Takes every frame that is not confirmed. A frame that comes again must be the same. */
  public void fetchFrom(Outbox outbox) throws IOException, InterruptedException {
    assertTrue(outbox.confirmed() <= end(), "the outbox gave up frames that Kafka lacks");
    for (byte[] bytes : outbox.fetch(outbox.confirmed(), Long.MAX_VALUE, 0)) {
      Frame frame = Frame.parse(bytes);
      if (frame.first <= end()) {
        assertArrayEquals(frames.get(frame.first).bytes, bytes, "a fork at " + frame.first);
        continue;
      }
      assertEquals(end() + 1, frame.first, "a hole before this frame");
      if (!frames.isEmpty()) {
        byte[] previous = frames.lastEntry().getValue().head().hash;
        assertArrayEquals(previous, new FrameHeader(frame).previousHash, "the hash chain");
      }
      frames.put(frame.first, frame);
    }
    assertEquals(end(), outbox.head().position.sequence, "the end of the primary's frames");
  }

  /** The sequence of the newest event. */
  public long end() {
    return frames.isEmpty() ? 0 : frames.lastEntry().getValue().last;
  }

  public List<Frame> frames() {
    return List.copyOf(frames.values());
  }

  /** The frames that carry the events after one sequence and up to another. */
  public List<byte[]> covering(long after, long last) {
    return frames.values().stream()
        .filter(frame -> frame.last > after && frame.first <= last)
        .map(frame -> frame.bytes)
        .collect(Collectors.toList());
  }

  /** Every event, with pieces joined. A joined event has the sequence of its last piece. */
  public List<Event> events() throws IOException {
    List<Event> events = new ArrayList<>();
    List<Event> pieces = new ArrayList<>();
    for (Frame frame : frames.values()) {
      for (Event piece : Frame.parse(frame.bytes).events()) {
        pieces.add(piece);
        if (pieces.size() == piece.pieces) {
          events.add(piece.pieces == 1 ? piece : EventPieces.join(pieces));
          pieces.clear();
        }
      }
    }
    return events;
  }

  /** Makes what an event means directly on a store, independently of the plugin's applier. */
  public static void replay(Event event, Store store) throws IOException {
    if (event.kind == Event.Kind.SEED) {
      for (String destination : store.destinations()) {
        store.change(Events.delete(destination));
      }
    } else if (event.kind != Event.Kind.SEEDED && event.kind != Event.Kind.AUDIT) {
      Events.write(store, event);
    }
    if (event.kind == Event.Kind.ADD) {
      for (Event subscribe : store.subscriptions(event.destination)) {
        if (!event.holders.contains(subscribe.subscription)) {
          Events.write(store, Events.remove(event.destination, event.key, subscribe.subscription));
        }
      }
    }
  }
}

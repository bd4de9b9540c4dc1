package io.mqtwin.plugin.format;

import java.io.IOException;

/**
 * Numbers the events of one store transaction and packs them into frames.
 *
 * <p>A frame either ends where a commit ends, and is then marked whole, or lies inside one commit
 * that is too big for a frame. So a reader finds every cut from the frames' headers alone.
 */
public final class Framer {
  /** Takes each frame as soon as it is full. */
  public interface Sink {
    void accept(Frame frame) throws IOException;
  }

  private static final int MAX_EVENT_BYTES = Frame.MAX_BYTES - 4096;

  private final String group;
  private final String site;
  private final Sink sink;
  private final long time = System.currentTimeMillis();
  private final AvroWriter ended = new AvroWriter(256);
  private final AvroWriter open = new AvroWriter(256);
  private final AvroWriter scratch = new AvroWriter(256);
  private int endedCount;
  private int openCount;
  private Frame.Head head;
  private Event newest;
  private boolean seeding;

  /** While {@code seeding}, a copy of the state is incomplete, and no frame is whole. */
  public Framer(Frame.Head head, String group, String site, boolean seeding, Sink sink) {
    this.head = head;
    this.group = group;
    this.site = site;
    this.seeding = seeding;
    this.sink = sink;
  }

  /** An event is held back until the next, since only then is it known not to end its commit. */
  public void append(Event event) throws IOException {
    encodeNewest(false);
    newest = event;
  }

  public void endCommit() throws IOException {
    boolean endsSeed = newest != null && newest.kind == Event.Kind.SEEDED;
    encodeNewest(true);
    seeding &= !endsSeed;
    ended.append(open);
    endedCount += openCount;
    open.clear();
    openCount = 0;
  }

  /** Emits what is left, and returns the new end of the chain. */
  public Frame.Head finish() throws IOException {
    endCommit();
    emitEnded();
    return head;
  }

  private void encodeNewest(boolean commitEnd) throws IOException {
    if (newest != null) {
      newest.commitEnd = commitEnd;
      newest.time = time;
      EventPieces.cut(newest, this::encode);
      newest = null;
    }
  }

  private void encode(Event event) throws IOException {
    event.sequence = head.position.sequence + endedCount + openCount + 1;
    scratch.clear();
    event.write(scratch);
    if (ended.size() + open.size() + scratch.size() > MAX_EVENT_BYTES) {
      emitEnded();
    }
    if (open.size() + scratch.size() > MAX_EVENT_BYTES) {
      emit(open, openCount, false);
      openCount = 0;
    }
    open.append(scratch);
    openCount++;
  }

  private void emitEnded() throws IOException {
    emit(ended, endedCount, !seeding);
    endedCount = 0;
  }

  private void emit(AvroWriter events, int count, boolean whole) throws IOException {
    if (count > 0) {
      Frame frame = Frame.after(head, group, site, events, count, whole);
      head = frame.head();
      events.clear();
      sink.accept(frame);
    }
  }
}

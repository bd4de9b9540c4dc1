package io.mqtwin.plugin.format;

import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;

/**
 * Gives the events of one store transaction their sequence numbers, and packs them into frames.
 *
 * <p>A frame either ends where a commit ends, and is then marked {@code whole}, or lies inside one
 * commit that is too large for a frame. So a reader can find the points at which a standby may be
 * promoted from the frames' headers, without decoding events.
 */
public final class Framer {
  /** Receives each frame as soon as it is complete. */
  public interface Sink {
    void accept(Frame frame) throws IOException;
  }

  /** Gives an event the form in which it leaves the site. */
  public interface Encryption {
    Event apply(Event event) throws IOException;
  }

  /** The room for events in one frame. The rest is left for the header. */
  private static final int MAX_EVENTS_BYTES = Frame.MAX_BYTES - 4096;

  private final String group;
  private final String site;
  private final Sink sink;
  private final long commitTimeMillis = System.currentTimeMillis();

  /** The encoded events of commits that have ended, and are in no frame yet. */
  private final AvroWriter endedCommits = new AvroWriter(256);

  /** The encoded events of the commit that is still being appended to. */
  private final AvroWriter openCommit = new AvroWriter(256);

  private final AvroWriter scratch = new AvroWriter(256);

  /** The stored bodies that are in no frame yet. A start counts from the first encoded event. */
  private final Deque<Frame.Body> bodies = new ArrayDeque<>();

  // Either may wrap around in a huge commit; only their differences are used.
  private int encodedBytes;
  private int emittedBytes;

  private int endedCount;
  private int openCount;
  private Frame.Head head;

  /** The last appended event, not encoded until it is known whether it ends its commit. */
  private Event newest;

  private boolean seeding;
  private Encryption encryption = event -> event;

  /** While {@code seeding}, no frame is marked whole, because the snapshot is still incomplete. */
  public Framer(Frame.Head head, String group, String site, boolean seeding, Sink sink) {
    this.head = head;
    this.group = group;
    this.site = site;
    this.seeding = seeding;
    this.sink = sink;
  }

  /** Returns this. */
  public Framer encryptingWith(Encryption encryption) {
    this.encryption = encryption;
    return this;
  }

  /** Adds an event to the current commit. The event is encoded later, so do not change it. */
  public void append(Event event) throws IOException {
    encodeNewest(false);
    newest = event;
  }

  public void endCommit() throws IOException {
    boolean endsSeed = newest != null && newest.kind == Event.Kind.SEEDED;
    encodeNewest(true);
    seeding &= !endsSeed;
    endedCommits.append(openCommit);
    endedCount += openCount;
    openCommit.clear();
    openCount = 0;
  }

  /** Ends the current commit, emits the remaining events, and returns the new end of the chain. */
  public Frame.Head finish() throws IOException {
    endCommit();
    emitEnded();
    return head;
  }

  private void encodeNewest(boolean commitEnd) throws IOException {
    if (newest != null) {
      newest.commitEnd = commitEnd;
      newest.time = commitTimeMillis;
      EventPieces.split(encryption.apply(newest), this::encode);
      newest = null;
    }
  }

  private void encode(Event event) throws IOException {
    event.sequence = head.position.sequence + endedCount + openCount + 1;
    scratch.clear();
    event.write(scratch);
    if (endedCommits.size() + openCommit.size() + scratch.size() > MAX_EVENTS_BYTES) {
      emitEnded();
    }
    if (openCommit.size() + scratch.size() > MAX_EVENTS_BYTES) {
      emit(openCommit, openCount, false);
      openCount = 0;
    }
    openCommit.append(scratch);
    openCount++;
    encodedBytes += scratch.size();
    int length = event.body.length;
    if (event.storedAt != 0 && length > 0) { // the body is the event's last field
      int skipped = event.piece * EventPieces.MAX_BODY_BYTES;
      bodies.add(new Frame.Body(encodedBytes - length, length, event.storedAt, skipped));
    }
  }

  private void emitEnded() throws IOException {
    emit(endedCommits, endedCount, !seeding);
    endedCount = 0;
  }

  private void emit(AvroWriter events, int count, boolean whole) throws IOException {
    if (count > 0) {
      Frame frame = Frame.after(head, group, site, events, count, whole);
      head = frame.head();
      locateBodies(frame, events.size());
      events.clear();
      sink.accept(frame);
    }
  }

  private void locateBodies(Frame frame, int eventsBytes) {
    int headerBytes = frame.bytes.length - eventsBytes - 1; // one byte ends the array of events
    while (!bodies.isEmpty() && bodies.peek().start - emittedBytes < eventsBytes) {
      Frame.Body body = bodies.remove();
      int start = headerBytes + body.start - emittedBytes;
      frame.bodies.add(new Frame.Body(start, body.length, body.storedAt, body.skipped));
    }
    emittedBytes += eventsBytes;
  }
}

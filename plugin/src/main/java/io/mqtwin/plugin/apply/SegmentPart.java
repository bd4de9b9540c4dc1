package io.mqtwin.plugin.apply;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.Apply;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import java.util.ArrayList;
import java.util.List;

/**
 * The events of one request from replay, which take a standby from one position to a later one.
 * They are compacted events from Delta, or a primary's frames straight from Kafka.
 *
 * <p>The constructor refuses a part that has a gap, events out of order, or an event for a
 * destination that is never replicated.
 */
public final class SegmentPart {
  final String group;

  /** Where the standby must be for the part to apply. */
  final Position from;

  /** Where the standby is afterwards. */
  final Position to;

  /**
   * The end of the whole range that this part belongs to. Compaction drops events from a range, so
   * only at its end is the standby in a state that the primary really had.
   */
  final Position until;

  final List<Event> events = new ArrayList<>();

  public SegmentPart(Request request) throws Refusal {
    group = request.get(Apply.GROUP);
    from = request.get(Apply.START);
    to = request.get(Apply.END);
    until = request.get(Apply.UNTIL);
    if (!from.isBefore(to) || until.isBefore(to) || until.epoch != to.epoch) {
      throw new Refusal("(" + from + ", " + to + "] is no part of a range that ends at " + until);
    }
    long start = from.epoch == to.epoch ? from.sequence : 0;
    long covered = start;
    for (byte[] record : request.records) {
      Frame frame = Frame.parse(record);
      if (!frame.group.equals(group) || frame.epoch != to.epoch || frame.first > covered + 1) {
        throw new Refusal("the part lacks what follows " + new Position(to.epoch, covered));
      }
      addEvents(frame.events(), covered);
      covered = Math.max(covered, frame.last);
    }
    if (covered < to.sequence) {
      throw new Refusal("the part lacks what follows " + new Position(to.epoch, covered));
    }
  }

  /** Keeps the events that follow sequence {@code after}, up to the end of the part. */
  private void addEvents(List<Event> decoded, long after) throws Refusal {
    long previous = after;
    for (Event event : decoded) {
      if (event.sequence <= after || event.sequence > to.sequence) {
        continue;
      }
      if (event.sequence <= previous) {
        throw new Refusal("event " + event.sequence + " is out of order");
      }
      if (event.kind != Event.Kind.SEED && event.kind != Event.Kind.SEEDED) {
        checkDestination(event);
      }
      previous = event.sequence;
      events.add(event);
    }
  }

  static void checkDestination(Event event) throws Refusal {
    boolean hasDestination = event.isOnTopic() || event.destination.startsWith(Destinations.QUEUE);
    if (!hasDestination || Destinations.isLocal(event.destination)) {
      throw new Refusal("event " + event.sequence + " names no replicated destination");
    }
  }

  boolean startsSeed() {
    return !events.isEmpty() && events.get(0).kind == Event.Kind.SEED;
  }
}

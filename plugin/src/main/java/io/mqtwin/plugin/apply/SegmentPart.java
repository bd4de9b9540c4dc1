package io.mqtwin.plugin.apply;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import java.util.ArrayList;
import java.util.List;

/** The events that take a standby from one position to another: compacted, or raw frames. */
public final class SegmentPart {
  final String group;
  final Position from;
  final Position to;

  /**
   * The end of the range that the part belongs to. Only there is the standby's state a real one.
   */
  final Position until;

  final List<Event> events = new ArrayList<>();

  public SegmentPart(Request request) throws Refusal {
    group = request.text("group");
    from = request.position("from");
    to = request.position("to");
    until = request.position("until");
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
      take(frame.events(), covered);
      covered = Math.max(covered, frame.last);
    }
    if (covered < to.sequence) {
      throw new Refusal("the part lacks what follows " + new Position(to.epoch, covered));
    }
  }

  private void take(List<Event> decoded, long after) throws Refusal {
    long previous = after;
    for (Event event : decoded) {
      if (event.sequence <= after || event.sequence > to.sequence) {
        continue;
      }
      if (event.sequence <= previous) {
        throw new Refusal("event " + event.sequence + " is out of order");
      }
      boolean named = event.isOnTopic() || event.destination.startsWith(Destinations.QUEUE);
      boolean marker = event.kind == Event.Kind.SEED || event.kind == Event.Kind.SEEDED;
      if (!marker && (!named || Destinations.isLocal(event.destination))) {
        throw new Refusal("event " + event.sequence + " names no replicated destination");
      }
      previous = event.sequence;
      events.add(event);
    }
  }

  boolean startsSeed() {
    return !events.isEmpty() && events.get(0).kind == Event.Kind.SEED;
  }
}

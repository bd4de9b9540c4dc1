package io.mqtwin.plugin;

import java.io.IOException;
import org.apache.activemq.command.Message;

/** A change that the broker has asked of its store, and that has not been made yet. */
final class Operation {
  private final Event event;
  private final Message unmarshalled;

  /** Null unless a queue waits to learn the message's place. */
  final Store.Placed placed;

  Operation(Event event) {
    this(event, null, null);
  }

  /** If {@code unmarshalled} is given, it becomes the event's body only when that is needed. */
  Operation(Event event, Message unmarshalled, Store.Placed placed) {
    this.event = event;
    this.unmarshalled = unmarshalled;
    this.placed = placed;
  }

  /** The event without its body's cost. Not to be changed. */
  Event peek() {
    return event;
  }

  /** A whole event of the caller's own. */
  Event event() throws IOException {
    return event.with(unmarshalled == null ? event.body : OpenWire.marshal(unmarshalled));
  }
}

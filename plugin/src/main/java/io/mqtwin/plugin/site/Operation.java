package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import org.apache.activemq.command.Message;

/** A change that the broker has asked of its store, and that has not been made yet. */
public final class Operation {
  private final Event event;
  private final Message unmarshalled;

  /** Null unless a queue waits to learn the message's place. */
  final Store.Placed placed;

  public Operation(Event event) {
    this(event, null, null);
  }

  /** If {@code unmarshalled} is given, it becomes the event's body only when that is needed. */
  public Operation(Event event, Message unmarshalled, Store.Placed placed) {
    this.event = event;
    this.unmarshalled = unmarshalled;
    this.placed = placed;
  }

  /** The event without its body's cost. Not to be changed. */
  public Event peek() {
    return event;
  }

  /** A whole event of the caller's own. */
  public Event event() throws IOException {
    return event.with(unmarshalled == null ? event.body : OpenWire.marshal(unmarshalled));
  }
}

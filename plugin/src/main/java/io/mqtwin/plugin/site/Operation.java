package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import org.apache.activemq.command.Message;

/** An add or a remove that the broker has asked of its store, and that is not committed yet. */
public final class Operation {
  private final Event event;
  private final Message unmarshalled;

  /** The callback of a queue that needs the message's index position; otherwise null. */
  final Store.Placed placed;

  public Operation(Event event) {
    this(event, null, null);
  }

  /** If {@code unmarshalled} is not null, {@link #event} encodes it as the event's body. */
  public Operation(Event event, Message unmarshalled, Store.Placed placed) {
    this.event = event;
    this.unmarshalled = unmarshalled;
    this.placed = placed;
  }

  /** The event without encoding the message, so its body may be empty. Do not change it. */
  public Event peek() {
    return event;
  }

  /** About the size of the event's body, without encoding the message. */
  long bytes() {
    return unmarshalled == null ? event.body.length : unmarshalled.getSize();
  }

  /** A copy of the event with its body, which the caller may change. */
  public Event event() throws IOException {
    return event.with(unmarshalled == null ? event.body : OpenWire.marshal(unmarshalled));
  }
}

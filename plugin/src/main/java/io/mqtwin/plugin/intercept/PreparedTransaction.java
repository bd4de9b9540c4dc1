package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.scheduler.ScheduleRecords;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.SchedulerStore;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.XATransactionId;
import org.apache.activemq.store.TransactionRecoveryListener;

/**
 * A prepared XA transaction. It is stored as one note in a replicated queue, and committed by
 * making its operations and removing the note in one step. So a standby holds it like any message.
 */
final class PreparedTransaction {
  final XATransactionId id;

  /** The acks that were hidden from the broker's cursors at recovery. */
  final List<MessageAck> hidden = new ArrayList<>();

  final List<SchedulerStore.Schedule> jobs;
  private final List<Operation> operations;
  private final List<Event> untold = new ArrayList<>();

  PreparedTransaction(
      XATransactionId id, List<Operation> operations, List<SchedulerStore.Schedule> jobs) {
    this.id = id;
    this.jobs = jobs;
    this.operations = operations;
  }

  private static PreparedTransaction read(Event note) throws IOException {
    AvroReader in = new AvroReader(InternalRecords.contentOf(note), 0);
    XATransactionId id = OpenWire.unmarshal(in.bytes(), XATransactionId.class);
    PreparedTransaction transaction =
        new PreparedTransaction(id, new ArrayList<>(), new ArrayList<>());
    for (Event event : in.array(Event::read)) {
      if (event.destination.equals(Destinations.SCHEDULED)) {
        transaction.jobs.add(ScheduleRecords.jobOf(event));
      } else {
        transaction.operations.add(new Operation(event));
      }
    }
    return transaction;
  }

  static List<PreparedTransaction> allIn(Store store) throws IOException {
    List<PreparedTransaction> all = new ArrayList<>();
    for (Store.Pending held : store.page(Destinations.PREPARED, -1, Integer.MAX_VALUE)) {
      Event note = store.read(Destinations.PREPARED, held.key);
      if (note != null) {
        all.add(read(note));
      }
    }
    return all;
  }

  List<Operation> operations() {
    return operations;
  }

  List<Operation> toPrepare() throws IOException {
    AvroWriter out = new AvroWriter(1024).bytes(OpenWire.marshal(id));
    out.block(operations.size() + jobs.size());
    for (Operation operation : operations) {
      operation.event().write(out);
    }
    for (SchedulerStore.Schedule job : jobs) {
      ScheduleRecords.noteOf(job).write(out);
    }
    return List.of(
        new Operation(InternalRecords.add(Destinations.PREPARED, note(), out.number(0).toBytes())));
  }

  List<Operation> toCommit() {
    List<Operation> all = new ArrayList<>(operations);
    all.addAll(toRollBack());
    return all;
  }

  List<Operation> toRollBack() {
    return List.of(new Operation(InternalRecords.remove(Destinations.PREPARED, note())));
  }

  /** Call before any destination is loaded. */
  void hideAcked(Store store) throws IOException {
    for (Operation operation : operations) {
      if (operation.peek().kind == Event.Kind.REMOVE) {
        hidden.add(ackOf(operation.peek()));
      }
    }
    store.hide(hidden);
  }

  /** Tells the broker of the transaction, as KahaDB does of one of its own. */
  void recover(TransactionRecoveryListener listener, MemoryCursors cursors) throws IOException {
    List<Message> added = new ArrayList<>();
    List<MessageAck> acks = new ArrayList<>();
    for (Operation operation : operations) {
      Event event = operation.peek();
      if (cursors.serve(event.destination)) {
        untold.add(event);
      } else if (event.kind == Event.Kind.ADD) {
        added.add(OpenWire.unmarshal(event.body, Message.class));
      } else {
        acks.add(ackOf(event));
      }
    }
    listener.recover(id, added.toArray(new Message[0]), acks.toArray(new MessageAck[0]));
  }

  /** Those of one kind that {@link #recover} has kept from the broker. */
  List<Event> untold(Event.Kind kind) {
    return untold.stream().filter(each -> each.kind == kind).collect(Collectors.toList());
  }

  private MessageAck ackOf(Event remove) {
    MessageAck ack = new MessageAck();
    ack.setAckType(MessageAck.STANDARD_ACK_TYPE);
    ack.setDestination(Destinations.parse(remove.destination));
    ack.setMessageID(new MessageId(remove.key));
    ack.setTransactionId(id);
    ConsumerId consumer = new ConsumerId();
    consumer.setConnectionId(remove.subscription); // where KahaDB looks for the subscription
    ack.setConsumerId(consumer);
    return ack;
  }

  private long note() {
    return InternalRecords.numberFor(id.getTransactionKey());
  }
}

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
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.XATransactionId;
import org.apache.activemq.store.TransactionRecoveryListener;

/**
 * A prepared XA transaction, stored as one internal record in a replicated queue. A standby
 * therefore receives it like any message, and can complete it after a failover. The XA commit makes
 * the transaction's operations and removes the record atomically.
 */
public final class PreparedTransaction {
  final XATransactionId id;

  /** The transaction's acks, whose messages were hidden from the broker's cursors at recovery. */
  final List<MessageAck> hiddenAcks = new ArrayList<>();

  final List<SchedulerStore.Schedule> schedules;
  private final List<Operation> operations;

  /** The operations that {@link #recover} leaves to {@link MemoryCursors}. */
  private final List<Event> withheldFromBroker = new ArrayList<>();

  PreparedTransaction(
      XATransactionId id, List<Operation> operations, List<SchedulerStore.Schedule> schedules) {
    this.id = id;
    this.schedules = schedules;
    this.operations = operations;
  }

  private static PreparedTransaction read(Event record) throws IOException {
    AvroReader in = new AvroReader(InternalRecords.contentOf(record), 0);
    XATransactionId id = OpenWire.unmarshal(in.bytes(), XATransactionId.class);
    PreparedTransaction transaction =
        new PreparedTransaction(id, new ArrayList<>(), new ArrayList<>());
    for (Event event : in.array(Event::read)) {
      if (event.destination.equals(Destinations.SCHEDULED)) {
        transaction.schedules.add(ScheduleRecords.scheduleOf(event));
      } else {
        transaction.operations.add(new Operation(event));
      }
    }
    return transaction;
  }

  static List<PreparedTransaction> allIn(Store store) throws IOException {
    List<PreparedTransaction> all = new ArrayList<>();
    for (Store.Pending stored : store.page(Destinations.PREPARED, -1, Integer.MAX_VALUE)) {
      Event record = store.read(Destinations.PREPARED, stored.key);
      if (record != null) {
        all.add(read(record));
      }
    }
    return all;
  }

  /** How many messages of each destination the store's prepared transactions have acknowledged. */
  public static Map<String, Long> ackedIn(Store store) throws IOException {
    return allIn(store).stream()
        .flatMap(transaction -> transaction.operations.stream().map(Operation::peek))
        .filter(event -> event.kind == Event.Kind.REMOVE)
        .collect(Collectors.groupingBy(event -> event.destination, Collectors.counting()));
  }

  List<Operation> operations() {
    return operations;
  }

  /** The operation that stores this transaction's record. */
  List<Operation> toPrepare() throws IOException {
    AvroWriter out = new AvroWriter(1024).bytes(OpenWire.marshal(id));
    out.block(operations.size() + schedules.size());
    for (Operation operation : operations) {
      operation.event().write(out);
    }
    for (SchedulerStore.Schedule schedule : schedules) {
      ScheduleRecords.recordOf(schedule).write(out);
    }
    return List.of(
        new Operation(
            InternalRecords.add(Destinations.PREPARED, recordNumber(), out.number(0).toBytes())));
  }

  /** The transaction's own operations, and the removal of its record. */
  List<Operation> toCommit() {
    List<Operation> all = new ArrayList<>(operations);
    all.addAll(toRollBack());
    return all;
  }

  List<Operation> toRollBack() {
    return List.of(new Operation(InternalRecords.remove(Destinations.PREPARED, recordNumber())));
  }

  /**
   * Keeps the messages that this transaction has acknowledged from being delivered again while it
   * is in doubt. Call before any destination is loaded.
   */
  void hideAcked(Store store) throws IOException {
    for (Operation operation : operations) {
      if (operation.peek().kind == Event.Kind.REMOVE) {
        hiddenAcks.add(ackOf(operation.peek()));
      }
    }
    store.hide(hiddenAcks);
  }

  /** Reports the transaction to the broker's XA recovery, as KahaDB reports its own. */
  void recover(TransactionRecoveryListener listener, MemoryCursors cursors) throws IOException {
    List<Message> added = new ArrayList<>();
    List<MessageAck> acks = new ArrayList<>();
    for (Operation operation : operations) {
      Event event = operation.peek();
      if (cursors.areUsedBy(event.destination)) {
        withheldFromBroker.add(event);
      } else if (event.kind == Event.Kind.ADD) {
        added.add(OpenWire.unmarshal(event.body, Message.class));
      } else {
        acks.add(ackOf(event));
      }
    }
    listener.recover(id, added.toArray(new Message[0]), acks.toArray(new MessageAck[0]));
  }

  /** The adds, or the removes, that {@link #recover} did not report to the broker. */
  List<Event> withheldFromBroker(Event.Kind kind) {
    return withheldFromBroker.stream()
        .filter(each -> each.kind == kind)
        .collect(Collectors.toList());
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

  private long recordNumber() {
    return InternalRecords.numberFor(id.getTransactionKey());
  }
}

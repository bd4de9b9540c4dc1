package io.mqtwin.plugin.merge;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.EventPieces;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.mirror.PausedQueues;
import io.mqtwin.plugin.scheduler.ScheduleRecords;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.InternalRecords;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;

/**
 * Makes one stranded commit of an old primary on this one, or parks it.
 *
 * <p>Either is one transaction, which also moves a replicated note of how far the epoch has been
 * dealt with. So each commit is dealt with once, over any crash, rerun or failover.
 */
public final class Merger {
  private static final ActiveMQDestination PARKED = Destinations.parse(Destinations.PARKED);
  private static final int MAX_NAMED = 100;

  /** Rolls a merge back. */
  private static final class Obstacle extends Exception {
    private static final long serialVersionUID = 1;

    Obstacle(String reason) {
      super(reason);
    }
  }

  private final Site site;
  private final Gate gate;
  private final Transactions transactions;
  private final PausedQueues paused;
  private final List<Event> staged = new ArrayList<>();
  private final List<Event> pieces = new ArrayList<>();
  private String stagedFor = "";
  private long stagedParts;

  public Merger(Site site, Gate gate, Transactions transactions, PausedQueues paused) {
    this.paused = paused;
    this.site = site;
    this.gate = gate;
    this.transactions = transactions;
  }

  /** The last sequence of an epoch that has been merged or parked. */
  public long through(long epoch) throws IOException {
    byte[] note = InternalRecords.read(site.store, Destinations.MERGED, epoch);
    return note == null ? 0 : Long.parseLong(new String(note, UTF_8));
  }

  /** A big commit comes in parts. The answer to the last says how it went. */
  public synchronized Map<String, String> take(Request request) throws Exception {
    Position end = request.position("end");
    stage(request);
    if (request.flag("more")) {
      return Map.of("outcome", "staged");
    }
    List<Event> events = List.copyOf(staged);
    staged.clear();
    if (end.sequence <= through(end.epoch)) {
      return Map.of("outcome", "earlier");
    }
    String reason = request.text("park");
    if (reason.isEmpty()) {
      try {
        synchronized (paused) { // a merge pauses queues for a moment, which must not be recorded
          merge(events, end);
        }
        return Map.of("outcome", "merged");
      } catch (Obstacle obstacle) {
        reason = obstacle.getMessage();
      }
    }
    park(events, end, reason);
    return Map.of("outcome", "parked", "reason", reason);
  }

  private void stage(Request request) throws Refusal {
    if (request.number("part") == 0) {
      staged.clear();
      pieces.clear();
      stagedFor = request.text("token");
      stagedParts = 0;
    }
    if (!stagedFor.equals(request.text("token")) || request.number("part") != stagedParts++) {
      throw new Refusal("another rejoin is under way; let it end");
    }
    for (byte[] record : request.records) {
      for (Event piece : Frame.parse(record).events()) {
        pieces.add(piece);
        if (piece.piece == piece.pieces - 1) {
          staged.add(EventPieces.join(pieces));
          pieces.clear();
        }
      }
    }
  }

  private void merge(List<Event> events, Position end) throws Exception {
    ClaimedMessages claims = new ClaimedMessages(site.store);
    boolean merged = false;
    try {
      PluginTransaction.run(
          gate,
          transaction -> {
            for (Event event : events) {
              String obstacle = obstacleTo(event, transaction, claims);
              if (obstacle != null) {
                throw new Obstacle(obstacle);
              }
            }
            for (Event event : events) {
              make(event, transaction);
            }
            note(transaction, end);
          });
      merged = true;
    } finally {
      claims.end(merged, gate.getBrokerService().getAdminConnectionContext());
    }
  }

  private String obstacleTo(Event event, PluginTransaction transaction, ClaimedMessages claims)
      throws Exception {
    if (event.kind == Event.Kind.REMOVE) {
      return claims.claim(transaction, event);
    }
    if (event.kind != Event.Kind.ADD) {
      return null;
    }
    if (site.store.find(event.destination, event.key) != null) {
      return "a message that it added was sent again";
    }
    List<String> subscribed =
        site.store.subscriptions(event.destination).stream()
            .map(each -> each.subscription)
            .collect(Collectors.toList());
    return subscribed.containsAll(event.holders) ? null : "a subscription that it fed is gone";
  }

  private void make(Event event, PluginTransaction transaction) throws Exception {
    ActiveMQDestination destination = Destinations.parse(event.destination);
    if (event.kind == Event.Kind.ADD) {
      transaction.send(destination, OpenWire.unmarshal(event.body, Message.class));
    } else if (event.kind == Event.Kind.REMOVE) {
      Event remove = new Event(Event.Kind.REMOVE, event.destination, event.key);
      remove.subscription = event.subscription;
      transactions.remove(transaction.id, remove);
    } else {
      transaction.physical(destination);
    }
  }

  /** Each message that the commit added, under a new id; or one empty message if it added none. */
  private void park(List<Event> events, Position end, String reason) throws Exception {
    String others =
        events.stream()
            .filter(event -> event.kind != Event.Kind.ADD)
            .limit(MAX_NAMED)
            .map(e -> String.join(" ", e.kind.word, e.destination, e.key, e.subscription).strip())
            .collect(Collectors.joining("\n"));
    List<Event> adds = new ArrayList<>(events);
    adds.removeIf(event -> event.kind != Event.Kind.ADD);
    PluginTransaction.run(
        gate,
        transaction -> {
          for (int index = 0; index < Math.max(adds.size(), 1); index++) {
            Event add = adds.isEmpty() ? null : adds.get(index);
            Message message = add == null ? new ActiveMQMessage() : messageOf(add);
            if (add != null) {
              message.setProperty("mqtwinMessageId", message.getMessageId().toString());
              message.setProperty("mqtwinDestination", add.destination);
            }
            message.setProperty("mqtwinReason", reason);
            message.setProperty("mqtwinCommit", end.toString());
            message.setProperty("mqtwinAlso", others);
            long number = add == null ? end.sequence : add.sequence;
            message.setMessageId(new MessageId("ID:mqtwin-parked:" + end.epoch + ":1:" + number));
            message.setProducerId(message.getMessageId().getProducerId());
            message.setPersistent(true);
            transaction.divert(PARKED, message);
          }
          note(transaction, end);
        });
  }

  private static Message messageOf(Event add) throws IOException {
    boolean isJob = add.destination.equals(Destinations.SCHEDULED);
    byte[] stored = isJob ? ScheduleRecords.jobOf(add).payload.read() : add.body;
    return OpenWire.unmarshal(stored, Message.class);
  }

  private void note(PluginTransaction transaction, Position end) throws IOException {
    byte[] content = Long.toString(end.sequence).getBytes(UTF_8);
    transactions.remove(transaction.id, InternalRecords.remove(Destinations.MERGED, end.epoch));
    transactions.addNote(
        transaction.id, InternalRecords.add(Destinations.MERGED, end.epoch, content));
  }
}

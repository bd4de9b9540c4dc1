package io.mqtwin.plugin.merge;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.bridge.BridgeNotes;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.EventPieces;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.Merge;
import io.mqtwin.plugin.format.Protocol.MergeOutcome;
import io.mqtwin.plugin.format.Protocol.MergeResult;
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
import java.util.stream.Collectors;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The primary's side of {@code mqtwin rejoin}. A stranded commit is one that an old primary made
 * after the point at which the failover ended its epoch. This class merges such a commit, by making
 * its changes on this broker. If the commit conflicts with what has happened here since, it is
 * parked instead: its messages go to the queue {@code mqtwin.parked} for an operator to judge.
 *
 * <p>Either outcome is one transaction, which also advances a replicated record of how far that
 * epoch has been handled. So each commit is handled once, despite any crash, rerun or failover.
 */
public final class Merger {
  private static final Logger LOG = LoggerFactory.getLogger(Merger.class);
  private static final ActiveMQDestination PARKED = Destinations.parse(Destinations.PARKED);

  /** How many of a commit's other events a parked message lists in {@code mqtwinAlso}. */
  private static final int MAX_LISTED_EVENTS = 100;

  /** A conflict that rolls the merge back, so that the commit is parked. */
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
  private final BridgeNotes notes;

  /** The events received so far of a commit that arrives in several requests. */
  private final List<Event> staged = new ArrayList<>();

  private final List<Event> pieces = new ArrayList<>();
  private String stagedToken = "";
  private long stagedParts;

  public Merger(
      Site site, Gate gate, Transactions transactions, PausedQueues paused, BridgeNotes notes) {
    this.notes = notes;
    this.paused = paused;
    this.site = site;
    this.gate = gate;
    this.transactions = transactions;
  }

  /** The last sequence of that epoch that has been merged or parked, or 0. */
  public long mergedThrough(long epoch) throws IOException {
    byte[] progress = InternalRecords.read(site.store, Destinations.MERGED, epoch);
    return progress == null ? 0 : Long.parseLong(new String(progress, UTF_8));
  }

  /**
   * Handles one request. A large commit arrives in several, and the reply to the last one says
   * whether the commit was merged, parked, or handled earlier.
   */
  public synchronized Fields take(Request request) throws Exception {
    Position end = request.get(Merge.END);
    stage(request);
    if (request.get(Merge.MORE)) {
      return result(MergeOutcome.STAGED, null);
    }
    List<Event> events = List.copyOf(staged);
    staged.clear();
    if (end.sequence <= mergedThrough(end.epoch)) {
      LOG.debug("mqtwin: skipping the stranded commit {}, which was handled earlier", end);
      return result(MergeOutcome.EARLIER, null);
    }
    String reason = request.get(Merge.PARK);
    if (reason.isEmpty()) {
      try {
        // A merge pauses queues briefly. This lock keeps those pauses from being replicated.
        synchronized (paused) {
          merge(events, end);
        }
        LOG.debug("mqtwin: merged the stranded commit {} of {} events", end, events.size());
        return result(MergeOutcome.MERGED, null);
      } catch (Obstacle obstacle) {
        reason = obstacle.getMessage();
      }
    }
    park(events, end, reason);
    LOG.debug("mqtwin: parked the stranded commit {}, as {}", end, reason);
    return result(MergeOutcome.PARKED, reason);
  }

  private static Fields result(String outcome, String reason) {
    return new Fields().put(MergeResult.OUTCOME, outcome).put(MergeResult.REASON, reason);
  }

  private void stage(Request request) throws Refusal {
    if (request.get(Merge.PART) == 0) {
      staged.clear();
      pieces.clear();
      stagedToken = request.get(Merge.TOKEN);
      stagedParts = 0;
    }
    if (!stagedToken.equals(request.get(Merge.TOKEN)) || request.get(Merge.PART) != stagedParts++) {
      throw new Refusal("another rejoin is under way; let it end");
    }
    for (byte[] record : request.records) {
      for (Event piece : Frame.parse(record).events()) {
        pieces.add(piece);
        if (piece.piece == piece.pieces - 1) {
          staged.add(site.startedRecorder().cipher.decrypt(EventPieces.join(pieces)));
          pieces.clear();
        }
      }
    }
  }

  private void merge(List<Event> events, Position end) throws Exception {
    ClaimedMessages claims = new ClaimedMessages(site.store);
    boolean merged = false;
    Event note = events.stream().filter(Merger::isBridgeNote).findFirst().orElse(null);
    List<Event> changes = new ArrayList<>(events);
    changes.remove(note);
    try (BridgeNotes.Claim crossing = note == null ? null : notes.claim(note)) {
      if (crossing != null && crossing.isRepeat) {
        throw new Obstacle("a bridge has sent its message again");
      }
      PluginTransaction.run(
          gate,
          transaction -> {
            for (Event event : changes) {
              String obstacle = obstacleTo(event, transaction, claims);
              if (obstacle != null) {
                throw new Obstacle(obstacle);
              }
            }
            for (Event event : changes) {
              applyEvent(event, transaction);
            }
            if (crossing != null) {
              crossing.addTo(transaction.id); // so that the bridge's repeat will be dropped
            }
            recordProgress(transaction, end);
          });
      merged = true;
    } finally {
      claims.end(merged, gate.getBrokerService().getAdminConnectionContext());
    }
  }

  private static boolean isBridgeNote(Event event) {
    return event.destination.equals(Destinations.BRIDGED);
  }

  /** Returns why the event cannot be merged, or null. Claims the message of a remove. */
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

  private void applyEvent(Event event, PluginTransaction transaction) throws Exception {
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

  /**
   * Sends each message that the commit added to the parking queue, under a new id and with
   * properties that say why. A commit that added none is represented by one empty message.
   */
  private void park(List<Event> events, Position end, String reason) throws Exception {
    String otherEvents =
        events.stream()
            .filter(event -> event.kind != Event.Kind.ADD)
            .limit(MAX_LISTED_EVENTS)
            .map(e -> String.join(" ", e.kind.word, e.destination, e.key, e.subscription).strip())
            .collect(Collectors.joining("\n"));
    List<Event> adds = new ArrayList<>(events);
    adds.removeIf(event -> event.kind != Event.Kind.ADD || isBridgeNote(event));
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
            message.setProperty("mqtwinAlso", otherEvents);
            long number = add == null ? end.sequence : add.sequence;
            message.setMessageId(new MessageId("ID:mqtwin-parked:" + end.epoch + ":1:" + number));
            message.setProducerId(message.getMessageId().getProducerId());
            message.setPersistent(true);
            transaction.divert(PARKED, message);
          }
          recordProgress(transaction, end);
        });
  }

  private static Message messageOf(Event add) throws IOException {
    boolean isScheduled = add.destination.equals(Destinations.SCHEDULED);
    byte[] stored = isScheduled ? ScheduleRecords.scheduleOf(add).payload.read() : add.body;
    return OpenWire.unmarshal(stored, Message.class);
  }

  /** Advances the record of how far the epoch has been handled, within the transaction. */
  private void recordProgress(PluginTransaction transaction, Position end) throws IOException {
    byte[] content = Long.toString(end.sequence).getBytes(UTF_8);
    transactions.remove(transaction.id, InternalRecords.remove(Destinations.MERGED, end.epoch));
    transactions.addInternalRecord(
        transaction.id, InternalRecords.add(Destinations.MERGED, end.epoch, content));
  }
}

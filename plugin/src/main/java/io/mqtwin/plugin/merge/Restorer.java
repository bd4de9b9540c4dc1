package io.mqtwin.plugin.merge;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Protocol.Restore;
import io.mqtwin.plugin.format.Protocol.RestorePiece;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;

/**
 * The primary's side of {@code mqtwin restore} and {@code browse --move}: sends stored messages to
 * a queue.
 */
public final class Restorer {
  /** Collects a message that is too large for one request, while its pieces arrive. */
  private byte[] buffer;

  private String bufferToken = "";
  private int filledBytes;

  /** Takes one piece of a large message, and restores the message after its last piece. */
  public synchronized void restorePiece(Site site, Gate gate, Request request) throws Exception {
    String token = request.get(RestorePiece.TOKEN);
    if (request.get(RestorePiece.OFFSET) == 0) {
      buffer = null; // free the old buffer before allocating the new one
      buffer = new byte[Math.toIntExact(request.get(RestorePiece.SIZE))];
      bufferToken = token;
      filledBytes = 0;
    }
    if (!token.equals(bufferToken) || request.get(RestorePiece.OFFSET) != filledBytes) {
      throw new Refusal("another restore came in between; run this one again with --resume");
    }
    for (byte[] piece : request.records) {
      System.arraycopy(piece, 0, buffer, filledBytes, piece.length);
      filledBytes += piece.length;
    }
    if (filledBytes == buffer.length) {
      Message message = messageOf(site, buffer);
      buffer = null;
      bufferToken = "";
      send(
          site,
          gate,
          request.get(RestorePiece.QUEUE),
          List.of(message),
          request.find(RestorePiece.UNCHANGED).orElse(false));
    }
  }

  public static void restore(Site site, Gate gate, Request request) throws Exception {
    List<Message> messages = new ArrayList<>();
    for (byte[] bytes : request.records) {
      messages.add(messageOf(site, bytes));
    }
    send(
        site,
        gate,
        request.get(Restore.QUEUE),
        messages,
        request.find(Restore.UNCHANGED).orElse(false));
  }

  private static Message messageOf(Site site, byte[] body) throws IOException {
    return OpenWire.unmarshal(site.recorder().cipher.decrypt(body), Message.class);
  }

  /**
   * Sends the messages in one transaction. A message that is already in the queue is skipped, so a
   * request can be repeated.
   */
  private static void send(
      Site site, Gate gate, String queue, List<Message> messages, boolean unchanged)
      throws Exception {
    ActiveMQDestination target = Destinations.parse(Destinations.QUEUE + queue);
    if (target.isComposite() || target.isPattern() || target.getOptions() != null) {
      throw new Refusal("'" + queue + "' is not the name of one queue");
    }
    PluginTransaction.run(
        gate,
        transaction -> {
          for (Message message : messages) {
            String key = message.getMessageId().toProducerKey();
            if (site.store.find(Destinations.nameOf(target), key) == null) {
              // Clear the id from the queue's duplicate check, which may have seen it before.
              ((Queue) transaction.physical(target)).getMessages().rollback(message.getMessageId());
              if (unchanged) {
                transaction.send(target, message);
              } else {
                // With its old time, an exact bridge would take it for a repeat.
                message.setBrokerInTime(System.currentTimeMillis());
                transaction.divert(target, message);
              }
            }
          }
        });
  }
}

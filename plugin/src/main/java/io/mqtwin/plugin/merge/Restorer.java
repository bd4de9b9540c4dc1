package io.mqtwin.plugin.merge;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.site.Site;
import java.util.ArrayList;
import java.util.List;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;

/** Sends messages out of the history to a queue. */
public final class Restorer {
  /** A message that is too big for one request, while its pieces arrive. */
  private byte[] gathered;

  private String gatheredFor = "";
  private int filled;

  /** A piece of one message. After the last, that is restored. */
  public synchronized void restorePiece(Site site, Gate gate, Request request) throws Exception {
    String token = request.text("token");
    if (request.number("offset") == 0) {
      gathered = null; // before the next is made
      gathered = new byte[Math.toIntExact(request.number("size"))];
      gatheredFor = token;
      filled = 0;
    }
    if (!token.equals(gatheredFor) || request.number("offset") != filled) {
      throw new Refusal("another restore came in between; run this one again with --resume");
    }
    for (byte[] piece : request.records) {
      System.arraycopy(piece, 0, gathered, filled, piece.length);
      filled += piece.length;
    }
    if (filled == gathered.length) {
      Message message = OpenWire.unmarshal(gathered, Message.class);
      gathered = null;
      gatheredFor = "";
      send(site, gate, request.text("queue"), List.of(message));
    }
  }

  public static void restore(Site site, Gate gate, String queue, List<byte[]> stored)
      throws Exception {
    List<Message> messages = new ArrayList<>();
    for (byte[] bytes : stored) {
      messages.add(OpenWire.unmarshal(bytes, Message.class));
    }
    send(site, gate, queue, messages);
  }

  /** One transaction. A message that the queue holds is skipped, so a request can be repeated. */
  private static void send(Site site, Gate gate, String queue, List<Message> messages)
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
              // If the queue has had this message before, it would take it for a duplicate.
              ((Queue) transaction.physical(target)).getMessages().rollback(message.getMessageId());
              transaction.divert(target, message);
            }
          }
        });
  }
}

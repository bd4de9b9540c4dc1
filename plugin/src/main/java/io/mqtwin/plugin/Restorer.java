package io.mqtwin.plugin;

import java.util.List;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.Message;

/** Sends messages out of the history to a queue. */
final class Restorer {
  private Restorer() {}

  /** One transaction. A message that the queue holds is skipped, so a request can be repeated. */
  static void restore(Site site, Gate gate, String queue, List<byte[]> stored) throws Exception {
    ActiveMQDestination target = Destinations.parse(Destinations.QUEUE + queue);
    if (target.isComposite() || target.isPattern() || target.getOptions() != null) {
      throw new Refusal("'" + queue + "' is not the name of one queue");
    }
    OwnTransaction.run(
        gate,
        transaction -> {
          for (byte[] bytes : stored) {
            Message message = OpenWire.unmarshal(bytes, Message.class);
            String key = message.getMessageId().toProducerKey();
            if (site.store.find(Destinations.nameOf(target), key) == null) {
              transaction.divert(target, message);
            }
          }
        });
  }
}

package io.mqtwin.plugin.bridge;

import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ConsumerId;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageDispatch;

/**
 * The sending end of an exact bridge. It holds a persistent message back until:
 *
 * <ul>
 *   <li>Kafka has the commit that added it. Otherwise a failover here could undo that commit, and
 *       its client would repeat work whose result the other broker already has.
 *   <li>Kafka has the removes of nearly all that was forwarded before. A failover here forwards the
 *       others again, and the other broker must still have its notes of them.
 * </ul>
 *
 * <p>So a failover repeats at most two blocks and one prefetch, which is less than {@link
 * BridgeNotes#KEPT}.
 */
public final class BridgeDispatch extends BrokerFilter {
  private static final int BLOCK_MESSAGES = BridgeNotes.KEPT / 5;
  private static final int MAX_PREFETCH = BridgeNotes.KEPT / 2;

  private final Site site;
  private final KafkaWait kafka;
  private final Map<ConsumerId, Map.Entry<ConnectionContext, ConsumerInfo>> bridges =
      new ConcurrentHashMap<>();

  /** The outbox that the positions below belong to. */
  private Outbox counted;

  /** How many messages all bridges together have been given in the present block. */
  private int forwarded;

  /** The outbox's end when the present block began, and when the block before it did. */
  private Position blockStart = Position.START;

  private Position earlierBlockStart = Position.START;

  public BridgeDispatch(Broker next, Site site, KafkaWait kafka) {
    super(next);
    this.site = site;
    this.kafka = kafka;
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    if (!info.isNetworkSubscription() || context.getConnection() == null) {
      return super.addConsumer(context, info);
    }
    if (site.recorder().rules().hasExactBridges) {
      info.setPrefetchSize(Math.min(info.getPrefetchSize(), MAX_PREFETCH));
      info.setDispatchAsync(true); // or the wait would hold up the destination's other clients
    }
    bridges.put(info.getConsumerId(), Map.entry(context, info));
    try {
      return super.addConsumer(context, info);
    } catch (Exception failure) {
      bridges.remove(info.getConsumerId());
      throw failure;
    }
  }

  @Override
  public void removeConsumer(ConnectionContext context, ConsumerInfo info) throws Exception {
    try {
      super.removeConsumer(context, info);
    } finally {
      bridges.remove(info.getConsumerId());
    }
  }

  /** An exception here ends the bridge's connection, and the message stays in the store. */
  @Override
  public void preProcessDispatch(MessageDispatch dispatch) {
    Map.Entry<ConnectionContext, ConsumerInfo> bridge =
        bridges.isEmpty() ? null : bridges.get(dispatch.getConsumerId());
    Message message = dispatch.getMessage();
    try {
      if (bridge != null && message != null && message.isPersistent()) {
        hold(bridge.getKey(), bridge.getValue(), message);
      }
    } catch (IOException closed) {
      throw new UncheckedIOException(closed);
    } catch (InterruptedException stopping) {
      Thread.currentThread().interrupt();
      throw new UncheckedIOException(new InterruptedIOException("the broker is stopping"));
    }
    super.preProcessDispatch(dispatch);
  }

  private void hold(ConnectionContext context, ConsumerInfo consumer, Message message)
      throws IOException, InterruptedException {
    Outbox outbox = site.recorder().outbox();
    if (outbox == null || !site.recorder().rules().hasExactBridges) {
      return;
    }
    if (consumer.getPrefetchSize() > MAX_PREFETCH || !consumer.isDispatchAsync()) {
      throw new IOException("mqtwin: bridges have become exact, so this one must connect again");
    }
    String key = message.getMessageId().toProducerKey();
    if (!message.isResponseRequired() && !outbox.recentAdds.has(key)) {
      awaitUnansweredSend(message);
    }
    kafka.await(outbox.commitOfAdd(key), context);
    kafka.await(countForward(outbox), context);
  }

  /** A topic dispatches a message whose sender wants no answer before the message is stored. */
  private void awaitUnansweredSend(Message message) throws IOException {
    if (message.getDestination().isTopic()) {
      site.committer().settle();
    }
  }

  /** Returns how far Kafka must be before this message may go. */
  private synchronized Position countForward(Outbox outbox) throws IOException {
    if (outbox != counted) {
      counted = outbox;
      blockStart = Position.START;
      earlierBlockStart = Position.START;
    }
    if (++forwarded > BLOCK_MESSAGES) {
      site.committer().settle(); // acks do not wait for the disk
      earlierBlockStart = blockStart;
      blockStart = outbox.head().position;
      forwarded = 1;
    }
    return earlierBlockStart;
  }
}

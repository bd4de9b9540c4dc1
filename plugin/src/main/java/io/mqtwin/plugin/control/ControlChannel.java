package io.mqtwin.plugin.control;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Peer;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ConsumerBrokerExchange;
import org.apache.activemq.broker.ErrorBroker;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.region.Subscription;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageDispatch;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.SessionInfo;
import org.apache.activemq.util.ByteSequence;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Stands in for the broker on the plugin's own port. The replication user logs in, subscribes once,
 * and gets one message in reply to each that it sends. Every other broker operation is an error.
 * Another site's plugin logs in with a token, which allows only the requests of {@link
 * PeerControl}.
 */
public final class ControlChannel extends ErrorBroker {
  private static final Logger LOG = LoggerFactory.getLogger(ControlChannel.class);

  private final Broker broker;
  private final Control control;
  private final byte[] credentials;
  private final byte[] peerCredentials;

  /** The connections that logged in as the replication user, and so may make any request. */
  private final Set<ConnectionId> operators = ConcurrentHashMap.newKeySet();

  private final Map<ConnectionId, ConsumerInfo> subscriptions = new ConcurrentHashMap<>();

  public ControlChannel(Broker broker, Control control, String user, String password)
      throws GeneralSecurityException {
    super("this port takes mqtwin's control requests only");
    this.broker = broker;
    this.control = control;
    credentials = digest(user, password);
    peerCredentials = digest(Peer.USER, Peer.tokenFor(password));
  }

  @Override
  public void addConnection(ConnectionContext context, ConnectionInfo info) {
    byte[] given = digest(info.getUserName(), info.getPassword());
    if (MessageDigest.isEqual(credentials, given)) {
      operators.add(info.getConnectionId());
    } else if (!MessageDigest.isEqual(peerCredentials, given)) {
      // The Python client recognises a refused login by the word "password".
      throw new SecurityException("wrong user or password for the mqtwin plugin");
    }
  }

  @Override
  public void removeConnection(ConnectionContext context, ConnectionInfo info, Throwable error) {
    subscriptions.remove(info.getConnectionId());
    operators.remove(info.getConnectionId());
  }

  @Override
  public Subscription addConsumer(ConnectionContext context, ConsumerInfo info) {
    subscriptions.put(context.getConnectionId(), info);
    return null;
  }

  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    ConnectionContext context = exchange.getConnectionContext();
    ConsumerInfo subscription = subscriptions.get(context.getConnectionId());
    if (subscription == null) {
      throw new Refusal("subscribe before sending a request");
    }
    Request reply = answer(message, operators.contains(context.getConnectionId()));
    ActiveMQBytesMessage body = new ActiveMQBytesMessage();
    body.setMessageId(message.getMessageId());
    body.setDestination(subscription.getDestination());
    body.setContent(new ByteSequence(reply.encoded()));
    MessageDispatch dispatch = new MessageDispatch();
    dispatch.setConsumerId(subscription.getConsumerId());
    dispatch.setDestination(subscription.getDestination());
    dispatch.setMessage(body);
    context.getConnection().dispatchSync(dispatch);
    control.afterReply(reply);
  }

  private Request answer(Message message, boolean isOperator) {
    try {
      Request request = Request.decode(OpenWire.bytesOf(message.getContent()));
      return isOperator ? control.answer(request) : control.answerPeer(request);
    } catch (Refusal refusal) {
      return Fields.reason(refusal.getMessage()).withVerb(Outcome.REFUSED);
    } catch (Exception failure) {
      LOG.error("mqtwin: a control request failed", failure);
      return Fields.reason(failure.toString()).withVerb(Outcome.FAILED);
    }
  }

  /** Digests have one length, so the time of a comparison reveals nothing of the password. */
  private static byte[] digest(String user, String password) {
    return Frame.sha256((user + '\0' + password).getBytes(UTF_8), 0);
  }

  @Override
  public Broker getAdaptor(Class<?> type) {
    return broker.getAdaptor(type);
  }

  @Override
  public BrokerService getBrokerService() {
    return broker.getBrokerService();
  }

  @Override
  public String getBrokerName() {
    return broker.getBrokerName();
  }

  @Override
  public boolean isStopped() {
    return false;
  }

  @Override
  public void addSession(ConnectionContext context, SessionInfo info) {}

  @Override
  public void removeSession(ConnectionContext context, SessionInfo info) {}

  @Override
  public void addProducer(ConnectionContext context, ProducerInfo info) {}

  @Override
  public void removeProducer(ConnectionContext context, ProducerInfo info) {}

  @Override
  public void removeConsumer(ConnectionContext context, ConsumerInfo info) {}

  @Override
  public void acknowledge(ConsumerBrokerExchange exchange, MessageAck ack) {}

  @Override
  public void preProcessDispatch(MessageDispatch dispatch) {}

  @Override
  public void postProcessDispatch(MessageDispatch dispatch) {}
}

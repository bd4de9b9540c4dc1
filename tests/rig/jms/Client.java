import com.fasterxml.jackson.databind.JsonNode;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;

/**
 * One connection with one session. A reply lists the messages whose send or ack the broker has
 * confirmed, and apart from them those that a failure has left in doubt.
 */
final class Client {
  private final ActiveMQConnection connection;
  private final Session session;
  private final MessageProducer producer;
  private final Map<String, MessageConsumer> consumers = new HashMap<>();
  private final List<Object> confirmed = new ArrayList<>();
  private final List<Object> unconfirmed = new ArrayList<>();
  private ActiveMQMessage lastSent;

  Client(JsonNode request) throws JMSException {
    ActiveMQConnectionFactory factory = new ActiveMQConnectionFactory(request.get("url").asText());
    factory.setTrustedPackages(List.of("java.lang", "java.util"));
    factory.setWatchTopicAdvisories(false);
    connection = (ActiveMQConnection) factory.createConnection();
    connection.start();
    boolean transacted = request.path("transacted").asBoolean();
    session = connection.createSession(transacted, transacted ? 0 : Session.AUTO_ACKNOWLEDGE);
    producer = session.createProducer(null);
  }

  void run(JsonNode request, Map<String, Object> reply) throws Exception {
    confirmed.clear();
    unconfirmed.clear();
    reply.put("confirmed", confirmed);
    reply.put("unconfirmed", unconfirmed);
    long started = System.nanoTime();
    switch (request.get("op").asText()) {
      case "send" -> send(request);
      case "send_every_kind" -> sendEveryKind(request);
      case "resend" -> resend();
      case "receive" -> receive(request);
      case "drain" -> drain(request);
      case "commit" -> session.commit();
      case "rollback" -> session.rollback();
      case "close" -> connection.close();
      default -> throw new IllegalArgumentException(request.get("op").asText());
    }
    reply.put("seconds", (System.nanoTime() - started) / 1e9);
  }

  private void send(JsonNode request) throws JMSException {
    int count = request.get("count").asInt();
    long started = System.nanoTime();
    for (int index = 0; index < count; index++) {
      pace(request, started, index);
      Message message = Messages.filled(session, request);
      producer.send(
          destination(request),
          message,
          request.path("persistent").asBoolean(true)
              ? DeliveryMode.PERSISTENT
              : DeliveryMode.NON_PERSISTENT,
          request.path("priority").asInt(Message.DEFAULT_PRIORITY),
          request.path("ttl").asLong());
      lastSent = (ActiveMQMessage) message;
      note(request, message, index == count - 1);
    }
  }

  private void sendEveryKind(JsonNode request) throws JMSException {
    int priority = 0;
    for (Message message : Messages.everyKind(session)) {
      producer.send(destination(request), message, DeliveryMode.PERSISTENT, priority++, 86_400_000);
      note(request, message, true);
    }
  }

  /** Sends the last message again with its id, as the failover transport does when in doubt. */
  private void resend() throws JMSException {
    org.apache.activemq.command.Message again = lastSent.copy();
    again.setProducerId(lastSent.getMessageId().getProducerId());
    connection.syncSendPacket(again);
  }

  private void receive(JsonNode request) throws JMSException {
    int count = request.get("count").asInt();
    long started = System.nanoTime();
    for (int index = 0; index < count; index++) {
      pace(request, started, index);
      note(request, next(request), index == count - 1);
    }
  }

  /** Takes all that a queue holds. A last message of our own shows where it ends. */
  private void drain(JsonNode request) throws JMSException {
    Message end = session.createMessage();
    end.setJMSType(UUID.randomUUID().toString());
    producer.send(destination(request), end, DeliveryMode.PERSISTENT, 0, 0);
    session.commit();
    for (Message message = next(request);
        !end.getJMSType().equals(message.getJMSType());
        message = next(request)) {
      note(request, message, false);
    }
    session.commit();
    confirmed.addAll(unconfirmed);
    unconfirmed.clear();
  }

  private Message next(JsonNode request) throws JMSException {
    String selector = request.path("selector").asText(null);
    String name = request.get("destination").asText() + selector;
    if (!consumers.containsKey(name)) {
      consumers.put(name, session.createConsumer(destination(request), selector));
    }
    Message message = consumers.get(name).receive(request.path("timeout_ms").asLong(60_000));
    if (message == null) {
      throw new JMSException("no message came from " + name);
    }
    return message;
  }

  /** Commits after every `batch` messages and at the end; with no `batch`, never. */
  private void note(JsonNode request, Message message, boolean isLast) throws JMSException {
    unconfirmed.add(Messages.describe(message, request.path("detail").asText("brief")));
    int batch = request.path("batch").asInt();
    if (session.getTransacted()) {
      if (batch == 0 || (unconfirmed.size() < batch && !isLast)) {
        return;
      }
      session.commit();
    }
    confirmed.addAll(unconfirmed);
    unconfirmed.clear();
  }

  private static void pace(JsonNode request, long started, int index) {
    if (request.has("rate")) {
      long due = started + (long) (index * 1e9 / request.get("rate").asDouble());
      LockSupport.parkNanos(due - System.nanoTime());
    }
  }

  private static ActiveMQDestination destination(JsonNode request) {
    return ActiveMQDestination.createDestination(
        request.get("destination").asText(), ActiveMQDestination.QUEUE_TYPE);
  }
}

import com.fasterxml.jackson.databind.JsonNode;
import jakarta.jms.Connection;
import jakarta.jms.ConnectionFactory;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import jakarta.jms.XAConnection;
import jakarta.jms.XASession;
import java.net.MalformedURLException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.locks.LockSupport;
import org.apache.activemq.ActiveMQConnection;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.ActiveMQXAConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * One connection with one session. A reply lists the messages whose send or ack the broker has
 * confirmed, and apart from them those that a failure has left in doubt.
 */
final class Client {
  private static final String ARTEMIS = "artemis:";

  private final Connection connection;
  private final Session session;
  private final MessageProducer producer;
  private final Map<String, MessageConsumer> consumers = new HashMap<>();
  private final List<Object> confirmed = new ArrayList<>();
  private final List<Object> unconfirmed = new ArrayList<>();
  private Message lastSent;
  private Queue replies;
  private MessageConsumer answers;

  Client(JsonNode request) throws JMSException, ReflectiveOperationException {
    String url = request.get("url").asText();
    boolean xa = request.path("xa").asBoolean();
    if (url.startsWith("amqp")) {
      connection = new JmsConnectionFactory(url).createConnection();
    } else if (url.startsWith(ARTEMIS)) {
      connection = artemis(url.substring(ARTEMIS.length())).createConnection();
    } else {
      ActiveMQConnectionFactory factory =
          xa ? new ActiveMQXAConnectionFactory(url) : new ActiveMQConnectionFactory(url);
      factory.setTrustedPackages(List.of("java.lang", "java.util"));
      factory.setWatchTopicAdvisories(false);
      connection = factory.createConnection();
    }
    if (request.has("client_id")) {
      connection.setClientID(request.get("client_id").asText());
    }
    connection.start();
    boolean transacted = request.path("transacted").asBoolean();
    int mode =
        request.path("dups_ok").asBoolean()
            ? Session.DUPS_OK_ACKNOWLEDGE
            : Session.AUTO_ACKNOWLEDGE;
    session =
        xa
            ? ((XAConnection) connection).createXASession()
            : connection.createSession(transacted, transacted ? 0 : mode);
    producer = session.createProducer(null);
  }

  /** By name, as only the benchmarks have its jars. */
  private static ConnectionFactory artemis(String url) throws ReflectiveOperationException {
    return (ConnectionFactory)
        Class.forName("org.apache.activemq.artemis.jms.client.ActiveMQConnectionFactory")
            .getConstructor(String.class)
            .newInstance(url);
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
      case "send_answered" -> sendAnswered(request);
      case "send_blob" -> sendBlob(request);
      case "resend" -> resend();
      case "receive" -> receive(request);
      case "drain" -> drain(request);
      case "receive_rest" -> receiveRest(request);
      case "browse" -> browse(request);
      case "ask" -> ask(request);
      case "subscribe" -> consumer(request);
      case "unsubscribe" -> session.unsubscribe(request.get("subscription").asText());
      case "delete" ->
          ((ActiveMQConnection) connection)
              .destroyDestination((ActiveMQDestination) destination(request));
      case "xa" -> confirmed.addAll(Branch.run(((XASession) session).getXAResource(), request));
      case "broker" -> confirmed.add(((ActiveMQConnection) connection).getBrokerName());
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
    Destination destination = destination(request);
    List<MessageProducer> producers = new ArrayList<>(List.of(producer));
    while (producers.size() < request.path("producers").asInt()) {
      producers.add(session.createProducer(null));
    }
    for (int index = 0; index < count; index++) {
      pace(request, started, index);
      Message message = Messages.filled(session, request);
      try {
        producers
            .get(index % producers.size())
            .send(
                request.has("spread") ? spread(request, index) : destination,
                message,
                request.path("persistent").asBoolean(true)
                    ? DeliveryMode.PERSISTENT
                    : DeliveryMode.NON_PERSISTENT,
                request.path("priority").asText().equals("each")
                    ? index * 7 % 10
                    : request.path("priority").asInt(Message.DEFAULT_PRIORITY),
                request.path("ttl").asLong());
      } catch (JMSException failure) {
        if (message.getJMSMessageID() != null) {
          unconfirmed.add(Messages.describe(message, "brief"));
        }
        throw failure;
      }
      lastSent = message;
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

  /** One message that waits for its answer, on a connection whose others do not. */
  private void sendAnswered(JsonNode request) throws JMSException {
    ActiveMQConnection own = (ActiveMQConnection) connection;
    boolean wasAsync = own.isUseAsyncSend();
    own.setUseAsyncSend(false);
    try {
      Message message = Messages.filled(session, request);
      producer.send(destination(request), message);
      note(request, message, true);
    } finally {
      own.setUseAsyncSend(wasAsync);
    }
  }

  /** Only its address is sent, and nothing fetches it. */
  private void sendBlob(JsonNode request) throws JMSException, MalformedURLException {
    Message blob = ((ActiveMQSession) session).createBlobMessage(Path.of("blob").toUri().toURL());
    producer.send(destination(request), blob);
  }

  /** Sends the last message again with its id, as the failover transport does when in doubt. */
  private void resend() throws JMSException {
    org.apache.activemq.command.Message again = ((ActiveMQMessage) lastSent).copy();
    again.setProducerId(again.getMessageId().getProducerId());
    ((ActiveMQConnection) connection).syncSendPacket(again);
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

  /** Takes messages until none comes for a while, where no last message can mark the end. */
  private void receiveRest(JsonNode request) throws JMSException {
    long quiet = request.path("quiet_ms").asLong(500);
    MessageConsumer consumer = consumer(request);
    int most = request.path("count").asInt(Integer.MAX_VALUE);
    int least = request.path("least").asInt();
    for (int taken = 0; taken < most; taken++) {
      // A broker that has just started is slow to page in its first message.
      long patience = taken < least ? 60_000 : taken == 0 ? quiet * 4 : quiet;
      Message message = consumer.receive(patience);
      if (message == null) {
        return;
      }
      note(request, message, true);
    }
  }

  /** Sends a text with properties, and takes the text that comes in reply. */
  private void ask(JsonNode request) throws JMSException {
    if (replies == null) {
      replies = session.createTemporaryQueue();
      answers = session.createConsumer(replies);
    }
    Message question = session.createTextMessage(request.get("text").asText());
    question.setJMSReplyTo(replies);
    Messages.label(question, request);
    producer.send(destination(request), question, DeliveryMode.NON_PERSISTENT, 4, 0);
    confirmed.add(((TextMessage) answers.receive(120_000)).getText());
  }

  private void browse(JsonNode request) throws JMSException {
    try (QueueBrowser browser = session.createBrowser((Queue) destination(request))) {
      for (Enumeration<?> all = browser.getEnumeration(); all.hasMoreElements(); ) {
        note(request, (Message) all.nextElement(), true);
      }
    }
  }

  private MessageConsumer consumer(JsonNode request) throws JMSException {
    String selector = request.path("selector").asText(null);
    String subscription = request.path("subscription").asText(null);
    String name = request.get("destination").asText() + selector + subscription;
    if (!consumers.containsKey(name)) {
      Destination from = destination(request);
      consumers.put(
          name,
          subscription == null
              ? session.createConsumer(from, selector)
              : session.createDurableSubscriber((Topic) from, subscription, selector, false));
    }
    return consumers.get(name);
  }

  private Message next(JsonNode request) throws JMSException {
    Message message = consumer(request).receive(request.path("timeout_ms").asLong(60_000));
    if (message == null) {
      throw new JMSException("no message came from " + request.get("destination"));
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

  private Destination destination(JsonNode request) throws JMSException {
    String name = request.get("destination").asText();
    if (name.equals("temporary")) {
      return session.createTemporaryQueue();
    }
    return name.startsWith("topic://")
        ? session.createTopic(name.substring(8))
        : session.createQueue(name);
  }

  /** One of several queues, in turn. */
  private Destination spread(JsonNode request, int index) throws JMSException {
    return session.createQueue(
        request.get("destination").asText() + "." + index % request.get("spread").asInt());
  }
}

import com.fasterxml.jackson.databind.JsonNode;
import jakarta.jms.BytesMessage;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.zip.CRC32;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.ActiveMQQueue;

/** Makes messages, and says what a client can see of one. */
final class Messages {
  private static final List<Object> VALUES =
      List.of(true, (byte) -7, (short) 300, 70_000, 1L << 40, 1.5f, -2.25, "z\u00fc\u4e2d\n:\\");

  private Messages() {}

  /** A body of random bytes, which nothing on the way can compress; or an order in JSON. */
  static Message filled(Session session, JsonNode request) throws JMSException {
    byte[] body = new byte[request.path("size").asInt(1024)];
    ThreadLocalRandom.current().nextBytes(body);
    BytesMessage message = session.createBytesMessage();
    message.writeBytes(request.path("json").asBoolean() ? Orders.ofSize(body.length) : body);
    label(message, request);
    return message;
  }

  static void label(Message message, JsonNode request) throws JMSException {
    for (Map.Entry<String, JsonNode> property : request.path("properties").properties()) {
      JsonNode value = property.getValue();
      message.setObjectProperty(
          property.getKey(), value.isNumber() ? value.numberValue() : value.asText());
    }
    if (request.has("original")) {
      ((ActiveMQMessage) message)
          .setOriginalDestination(new ActiveMQQueue(request.get("original").asText()));
    }
  }

  static List<Message> everyKind(Session session) throws JMSException {
    BytesMessage bytes = session.createBytesMessage();
    bytes.writeBytes(new byte[] {0, 10, 13, -1, 0});
    MapMessage map = session.createMapMessage();
    StreamMessage stream = session.createStreamMessage();
    for (Object value : VALUES) {
      map.setObject(value.getClass().getSimpleName(), value);
      stream.writeObject(value);
    }
    map.setBytes("bytes", new byte[] {1, 0, 2});
    map.setChar("char", 'c');
    stream.writeBytes(new byte[] {3, 0, 4});
    List<Message> messages =
        List.of(
            session.createTextMessage("text \u0000 \u20ac \ud83d\ude00"),
            session.createTextMessage(""),
            session.createTextMessage(),
            bytes,
            session.createBytesMessage(),
            map,
            stream,
            session.createObjectMessage(new ArrayList<>(VALUES)),
            session.createMessage());
    for (Message message : messages) {
      for (Object value : VALUES) {
        message.setObjectProperty("a" + value.getClass().getSimpleName(), value);
      }
      message.setJMSCorrelationID("it's \"order\" <7>");
      message.setJMSReplyTo(session.createTopic("replies"));
      message.setJMSType("payment");
      message.setStringProperty("JMSXGroupID", "group");
      message.setIntProperty("JMSXGroupSeq", 3);
    }
    return messages;
  }

  static Object describe(Message message, String detail) throws JMSException {
    if (detail.equals("none")) {
      return 0;
    }
    if (detail.equals("time")) {
      Instant now = Instant.now();
      return List.of(message.getJMSMessageID(), now.getEpochSecond() + now.getNano() / 1e9);
    }
    if (detail.equals("path")) {
      return Arrays.toString(((ActiveMQMessage) message).getBrokerPath());
    }
    if (detail.equals("brief")) {
      return message.getJMSMessageID() + " " + body(message);
    }
    Map<String, Object> seen = new TreeMap<>();
    seen.put("class", message.getClass().getSimpleName());
    seen.put("id", message.getJMSMessageID());
    seen.put("destination", String.valueOf(message.getJMSDestination()));
    seen.put("correlation", message.getJMSCorrelationID());
    seen.put("reply_to", String.valueOf(message.getJMSReplyTo()));
    seen.put("type", message.getJMSType());
    seen.put("mode", message.getJMSDeliveryMode());
    seen.put("priority", message.getJMSPriority());
    seen.put("timestamp", message.getJMSTimestamp());
    seen.put("expiration", message.getJMSExpiration());
    seen.put("group", message.getStringProperty("JMSXGroupID"));
    seen.put("group_sequence", message.getStringProperty("JMSXGroupSeq"));
    Map<String, String> properties = new TreeMap<>();
    for (String name : names(message.getPropertyNames())) {
      properties.put(name, typed(message.getObjectProperty(name)));
    }
    seen.put("properties", properties);
    seen.put("body", body(message));
    return seen;
  }

  private static String body(Message message) throws JMSException {
    List<String> parts = new ArrayList<>();
    if (message instanceof TextMessage text) {
      parts.add(typed(text.getText()));
    } else if (message instanceof BytesMessage bytes) {
      bytes.reset();
      byte[] body = new byte[(int) bytes.getBodyLength()];
      bytes.readBytes(body);
      CRC32 checksum = new CRC32();
      checksum.update(body);
      parts.add(body.length + "#" + checksum.getValue());
    } else if (message instanceof MapMessage map) {
      for (String name : names(map.getMapNames())) {
        parts.add(name + "=" + typed(map.getObject(name)));
      }
    } else if (message instanceof StreamMessage stream) {
      stream.reset();
      try {
        while (true) {
          parts.add(typed(stream.readObject()));
        }
      } catch (MessageEOFException end) {
        parts.add("end");
      }
    } else if (message instanceof ObjectMessage object) {
      parts.add(typed(object.getObject()));
    }
    return String.join(",", parts);
  }

  private static List<String> names(Enumeration<?> names) {
    return Collections.list(names).stream().map(String::valueOf).sorted().toList();
  }

  private static String typed(Object value) {
    if (value instanceof byte[] bytes) {
      return Arrays.toString(bytes);
    }
    return value == null ? "null" : value.getClass().getSimpleName() + ":" + value;
  }
}

import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;

/** A company's own code in a broker's process, for its XML to name. */
public final class Embedded {
  private Embedded() {}

  /** Sends one message, as a bean does while the broker's XML is being loaded. */
  public static String greet(String url, String queue) throws JMSException {
    try (Connection connection = new ActiveMQConnectionFactory(url).createConnection()) {
      Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
      session.createProducer(session.createQueue(queue)).send(session.createTextMessage("hello"));
      return queue;
    }
  }
}

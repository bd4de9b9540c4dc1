import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Session;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.RoundRobinDispatchPolicy;
import org.apache.activemq.command.ActiveMQQueue;

/** A company's own code in a broker's process, for its XML to name. */
public final class Embedded {
  /** A policy class that a stock broker lacks. */
  public static final class OwnDispatchPolicy extends RoundRobinDispatchPolicy {
    public OwnDispatchPolicy() {}
  }

  private Embedded() {}

  /** As an agent, this jar joins the class path of one broker. */
  public static void premain(String unused) {}

  /** Java code need not tell an entry its destination. */
  public static PolicyMap pageSizeOf(String queue, int size) {
    PolicyEntry entry = new PolicyEntry();
    entry.setMaxPageSize(size);
    entry.setDispatchPolicy(new OwnDispatchPolicy());
    PolicyMap map = new PolicyMap();
    map.put(new ActiveMQQueue(queue), entry);
    return map;
  }

  /** Sends one message, as a bean does while the broker's XML is being loaded. */
  public static String greet(String url, String queue) throws JMSException {
    try (Connection connection = new ActiveMQConnectionFactory(url).createConnection()) {
      Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
      session.createProducer(session.createQueue(queue)).send(session.createTextMessage("hello"));
      return queue;
    }
  }
}

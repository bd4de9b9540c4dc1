import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;
import org.apache.activemq.broker.region.policy.RoundRobinDispatchPolicy;
import org.apache.activemq.command.ActiveMQQueue;

/** A company's own policies. It names no type of JMS, so that every ActiveMQ can load it. */
public final class OwnPolicies {
  /** A policy class that a stock broker lacks. */
  public static final class OwnDispatchPolicy extends RoundRobinDispatchPolicy {
    public OwnDispatchPolicy() {}
  }

  private OwnPolicies() {}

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
}

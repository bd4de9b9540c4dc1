import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import com.sun.tools.attach.VirtualMachine;
import java.io.File;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import javax.management.Attribute;
import javax.management.MBeanServer;
import javax.management.ObjectName;
import org.apache.activemq.broker.BrokerRegistry;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFilter;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.command.ActiveMQQueue;

/** An operator's JMX calls. It is loaded into the broker as an agent, so no port is opened. */
public final class Administrator {
  private static final ObjectMapper JSON = new ObjectMapper();

  private Administrator() {}

  static JsonNode ask(JsonNode request) throws Exception {
    Path file = Files.createTempFile("administer", ".json");
    JSON.writeValue(file.toFile(), request);
    VirtualMachine broker = VirtualMachine.attach(request.get("pid").asText());
    try {
      broker.loadAgent(request.get("agent").asText(), file.toString());
      JsonNode reply = JSON.readTree(file.toFile());
      if (reply.has("error")) {
        throw new IllegalStateException(reply.get("error").asText());
      }
      return reply.get("result");
    } finally {
      broker.detach();
      Files.delete(file);
    }
  }

  public static void agentmain(String path) throws Exception {
    ObjectNode reply = JSON.createObjectNode();
    try {
      reply.putPOJO("result", call(JSON.readTree(new File(path))));
    } catch (Exception failure) {
      reply.put("error", failure + ": " + failure.getCause());
    }
    JSON.writeValue(new File(path), reply);
  }

  private static Object call(JsonNode request) throws Exception {
    BrokerService broker = BrokerRegistry.getInstance().findFirst();
    String queue = request.get("queue").asText("");
    String name = request.get("name").asText();
    List<Object> arguments = new ArrayList<>();
    List<String> types = new ArrayList<>();
    for (JsonNode argument : request.get("arguments")) {
      Object value =
          argument.isObject()
              ? (Object) argument.get("long").asLong()
              : JSON.treeToValue(argument, Object.class);
      arguments.add(value);
      types.add(
          Map.of(Integer.class, "int", Long.class, "long")
              .getOrDefault(value.getClass(), "java.lang.String"));
    }
    if (name.equals("policy")) {
      return changePolicy(broker, new ActiveMQQueue(queue), (Integer) arguments.get(0));
    }
    if (name.equals("scheduled")) {
      return broker.getJobSchedulerStore().getJobScheduler("JMS").getAllJobs().stream()
          .map(
              job ->
                  Map.of("id", job.getJobId(), "delay", job.getDelay(), "cron", job.getCronEntry()))
          .toList();
    }
    String suffix = queue.isEmpty() ? "" : ",destinationType=Queue,destinationName=" + queue;
    ObjectName bean =
        new ObjectName(queue.contains(":") ? queue : broker.getBrokerObjectName() + suffix);
    MBeanServer server = ManagementFactory.getPlatformMBeanServer();
    if (bean.isPattern()) {
      bean = server.queryNames(bean, null).iterator().next();
    }
    if (Character.isLowerCase(name.charAt(0))) {
      return server.invoke(bean, name, arguments.toArray(), types.toArray(new String[0]));
    }
    if (!arguments.isEmpty()) {
      server.setAttribute(bean, new Attribute(name, arguments.get(0)));
    }
    return server.getAttribute(bean, name);
  }

  /** Changes a page size as ActiveMQ's runtime configuration plugin would. */
  private static int changePolicy(BrokerService broker, ActiveMQQueue queue, int pageSize)
      throws Exception {
    PolicyEntry entry = broker.getDestinationPolicy().getEntryFor(queue);
    entry.setMaxPageSize(pageSize);
    Destination loaded = broker.getDestination(queue);
    entry.update(
        loaded instanceof DestinationFilter filter
            ? filter.getAdaptor(Queue.class)
            : (Queue) loaded);
    return pageSize;
  }
}

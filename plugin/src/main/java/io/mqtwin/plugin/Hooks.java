package io.mqtwin.plugin;

import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.security.SecureRandom;
import java.util.List;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import org.apache.activemq.ActiveMQMessageAudit;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.TransactionBroker;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFactoryImpl;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.QueueMessageReference;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.cursors.PendingList;
import org.apache.activemq.broker.region.cursors.StoreDurableSubscriberCursor;
import org.apache.activemq.broker.region.policy.SharedDeadLetterStrategy;
import org.apache.activemq.broker.scheduler.JobSchedulerStore;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.broker.scheduler.memory.InMemoryJobSchedulerStore;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.network.jms.JmsConnector;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.MessageDatabase;
import org.apache.activemq.store.kahadb.scheduler.JobSchedulerStoreImpl;
import org.apache.activemq.store.kahadb.scheduler.MqtwinJobStore;
import org.apache.activemq.transport.TransportServer;
import org.apache.activemq.util.LongSequenceGenerator;

/** All of the plugin's reflection. A broker whose fields differ is refused at start. */
public final class Hooks {
  private Hooks() {}

  /**
   * Refuses a broker that lacks a member which is first needed at a promotion or a rejoin. Every
   * other member is used as the plugin is installed.
   */
  static void checkLateMembers() throws Refusal {
    field(BrokerService.class, "proxyConnectors", List.class);
    field(BrokerService.class, "jmsConnectors", List.class);
    field(TransportConnector.class, "server", TransportServer.class);
    field(Queue.class, "pagedInMessagesLock", ReadWriteLock.class);
    field(Queue.class, "pagedInMessages", PendingList.class);
    field(StoreDurableSubscriberCursor.class, "storePrefetches", List.class);
    removeMessage();
  }

  /** Puts the plugin between the broker and its store. */
  static void install(Broker broker, Stores stores, Transactions transactions) throws Refusal {
    Object region = broker.getAdaptor(RegionBroker.class);
    Object factory = get(RegionBroker.class, "destinationFactory", region);
    Object adapter = get(DestinationFactoryImpl.class, "persistenceAdapter", factory);
    set(DestinationFactoryImpl.class, "persistenceAdapter", factory, wrap(adapter, stores));
    set(
        TransactionBroker.class,
        "transactionStore",
        broker.getAdaptor(TransactionBroker.class),
        transactions);
  }

  /** Puts a job store that tells of its changes in the place of KahaDB's. Null if there is none. */
  static JobStore watchJobs(Broker broker) throws Exception {
    BrokerService service = broker.getBrokerService();
    Broker scheduler = broker.getAdaptor(SchedulerBroker.class);
    JobSchedulerStore plain = scheduler == null ? null : service.getJobSchedulerStore();
    if (plain == null || plain instanceof InMemoryJobSchedulerStore) {
      return null;
    }
    if (plain.getClass() != JobSchedulerStoreImpl.class) {
      throw new Refusal(
          "mqtwin cannot replicate the job store "
              + plain.getClass().getSimpleName()
              + "; use KahaDB's");
    }
    // A job's id is its producer's and this count, and a producer outlives a restart or a failover.
    ((LongSequenceGenerator) get(SchedulerBroker.class, "longGenerator", null))
        .setLastSequenceId(new SecureRandom().nextLong() >>> 2);
    ConnectionContext sender = (ConnectionContext) get(SchedulerBroker.class, "context", scheduler);
    // Or a full destination would keep the message in memory only, while its job is deleted.
    sender.setProducerFlowControl(false);
    MqtwinJobStore watched = new MqtwinJobStore(sender.getStopping());
    boolean wasStarted = ((JobSchedulerStoreImpl) plain).isStarted();
    plain.stop();
    Beans.copy(plain, watched);
    service.setJobSchedulerStore(watched);
    if (wasStarted) {
      watched.start();
    }
    service.getSystemUsage().getJobSchedulerUsage().setStore(watched);
    set(SchedulerBroker.class, "store", scheduler, watched);
    return watched;
  }

  /**
   * The default strategy is static, so it outlives a restart. It would drop, as a repeat, a dead
   * letter whose move the broker before this one began and could not store.
   */
  static void forgetDeadLetters() throws Refusal {
    Object strategy = Destination.DEFAULT_DEAD_LETTER_STRATEGY;
    ((ActiveMQMessageAudit) get(SharedDeadLetterStrategy.class, "messageAudit", strategy)).clear();
  }

  /** It is a read-write lock before 5.19.2 and 6.2.1, and a plain one since. */
  public static Object indexLock(MessageDatabase database) throws Refusal {
    return get(MessageDatabase.class, "indexLock", database);
  }

  @SuppressWarnings("unchecked")
  static List<JmsConnector> jmsConnectors(BrokerService service) throws Refusal {
    return (List<JmsConnector>) get(BrokerService.class, "jmsConnectors", service);
  }

  /** A queue's reference to a message, if it has one in memory. */
  static QueueMessageReference pagedIn(Queue queue, MessageId id) throws Refusal {
    Lock lock = ((ReadWriteLock) get(Queue.class, "pagedInMessagesLock", queue)).readLock();
    lock.lock();
    try {
      return (QueueMessageReference)
          ((PendingList) get(Queue.class, "pagedInMessages", queue)).get(id);
    } finally {
      lock.unlock();
    }
  }

  /** Each public way to remove a message first pages more in. */
  static void remove(Queue queue, ConnectionContext context, QueueMessageReference message)
      throws Refusal {
    try {
      removeMessage().invoke(queue, context, message);
    } catch (ReflectiveOperationException | RuntimeException failure) {
      throw unsupported(Queue.class, "removeMessage", failure);
    }
  }

  private static Method removeMessage() throws Refusal {
    try {
      Method remove =
          Queue.class.getDeclaredMethod(
              "removeMessage", ConnectionContext.class, QueueMessageReference.class);
      remove.setAccessible(true);
      return remove;
    } catch (ReflectiveOperationException | RuntimeException failure) {
      throw unsupported(Queue.class, "removeMessage", failure);
    }
  }

  /** True if the connector has bound its port. The public getter would bind it. */
  static boolean hasServer(TransportConnector connector) {
    try {
      return get(TransportConnector.class, "server", connector) != null;
    } catch (Refusal checkedAtStart) {
      throw new IllegalStateException(checkedAtStart);
    }
  }

  static List<?> cursorsOf(StoreDurableSubscriberCursor subscriber) throws Refusal {
    return (List<?>) get(StoreDurableSubscriberCursor.class, "storePrefetches", subscriber);
  }

  static void clearProxyConnectors(BrokerService service) throws Refusal {
    ((List<?>) get(BrokerService.class, "proxyConnectors", service)).clear();
  }

  private static Object wrap(Object adapter, Stores stores) {
    return Proxy.newProxyInstance(
        Hooks.class.getClassLoader(),
        new Class<?>[] {PersistenceAdapter.class},
        (proxy, method, arguments) -> {
          switch (method.getName()) {
            case "getDestinations":
              return stores.destinations();
            case "createQueueMessageStore":
              return stores.queue((ActiveMQQueue) arguments[0]);
            case "createTopicMessageStore":
              return stores.topic((ActiveMQTopic) arguments[0]);
            case "removeQueueMessageStore":
            case "removeTopicMessageStore":
              return null; // KahaDB does nothing, and mKahaDB would delete a journal that is in use
            default:
              try {
                return method.invoke(adapter, arguments);
              } catch (InvocationTargetException failure) {
                throw failure.getCause();
              }
          }
        });
  }

  private static Object get(Class<?> type, String name, Object target) throws Refusal {
    try {
      return field(type, name, Object.class).get(target);
    } catch (ReflectiveOperationException | RuntimeException failure) {
      throw unsupported(type, name, failure);
    }
  }

  private static void set(Class<?> type, String name, Object target, Object value) throws Refusal {
    try {
      field(type, name, Object.class).set(target, value);
    } catch (ReflectiveOperationException | RuntimeException failure) {
      throw unsupported(type, name, failure);
    }
  }

  private static Field field(Class<?> type, String name, Class<?> holding) throws Refusal {
    try {
      Field field = type.getDeclaredField(name);
      field.getType().asSubclass(holding);
      field.setAccessible(true);
      return field;
    } catch (NoSuchFieldException | RuntimeException failure) {
      throw unsupported(type, name, failure);
    }
  }

  private static Refusal unsupported(Class<?> type, String name, Exception failure) {
    return new Refusal(
        "mqtwin does not support this broker: it cannot reach "
            + type.getSimpleName()
            + "."
            + name
            + " ("
            + failure
            + ")");
  }
}

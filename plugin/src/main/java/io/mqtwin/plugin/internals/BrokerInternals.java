package io.mqtwin.plugin.internals;

import io.mqtwin.plugin.format.Refusal;
import java.beans.PropertyDescriptor;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReadWriteLock;
import org.apache.activemq.ActiveMQMessageAudit;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.TransactionBroker;
import org.apache.activemq.broker.TransportConnection;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationFactory;
import org.apache.activemq.broker.region.DestinationFactoryImpl;
import org.apache.activemq.broker.region.MessageReference;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.broker.region.QueueMessageReference;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.region.cursors.PendingList;
import org.apache.activemq.broker.region.cursors.StoreDurableSubscriberCursor;
import org.apache.activemq.broker.region.policy.RetainedMessageSubscriptionRecoveryPolicy;
import org.apache.activemq.broker.region.policy.SharedDeadLetterStrategy;
import org.apache.activemq.broker.scheduler.JobScheduler;
import org.apache.activemq.broker.scheduler.JobSchedulerStore;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.network.jms.JmsConnector;
import org.apache.activemq.plugin.SubQueueSelectorCacheBroker;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TransactionStore;
import org.apache.activemq.store.kahadb.MessageDatabase;
import org.apache.activemq.transaction.Synchronization;
import org.apache.activemq.transaction.Transaction;
import org.apache.activemq.transport.Transport;
import org.apache.activemq.transport.TransportServer;
import org.apache.activemq.util.LongSequenceGenerator;

/**
 * Reaches the private fields and methods of ActiveMQ that the plugin needs. If a broker lacks one
 * of them, the plugin refuses to start, so that the mismatch does not first show in a failover.
 */
public final class BrokerInternals {
  private static final Map<List<Object>, Field> FIELDS = new ConcurrentHashMap<>();

  private BrokerInternals() {}

  /**
   * Refuses a broker that lacks a field or method which is first needed at a promotion or a rejoin.
   * The others need no check here, because installing the plugin uses them.
   */
  public static void checkLateMembers() throws Refusal {
    field(BrokerService.class, "proxyConnectors", List.class);
    field(BrokerService.class, "jmsConnectors", List.class);
    field(TransportConnector.class, "server", TransportServer.class);
    field(Queue.class, "pagedInMessagesLock", ReadWriteLock.class);
    field(Queue.class, "pagedInMessages", PendingList.class);
    field(Queue.class, "messagesLock", ReadWriteLock.class);
    field(StoreDurableSubscriberCursor.class, "storePrefetches", List.class);
    field(BrokerService.class, "slave", Object.class);
    field(BrokerService.class, "virtualConsumerDestinationFilter", Object.class);
    field(SchedulerBroker.class, "scheduler", JobScheduler.class);
    field(Transaction.class, "synchronizations", List.class);
    field(TransportConnection.class, "transport", Transport.class);
    field(
        RetainedMessageSubscriptionRecoveryPolicy.class, "retainedMessage", MessageReference.class);
    method(Queue.class, "removeMessage", ConnectionContext.class, QueueMessageReference.class);
    method(Queue.class, "doPendingCursorAdditions");
    method(BrokerService.class, "startDestinations");
  }

  public static DestinationFactory destinationFactoryOf(RegionBroker region) throws Refusal {
    return (DestinationFactory) get(RegionBroker.class, "destinationFactory", region);
  }

  public static PersistenceAdapter adapterOf(DestinationFactory factory) throws Refusal {
    return (PersistenceAdapter) get(DestinationFactoryImpl.class, "persistenceAdapter", factory);
  }

  public static void setAdapter(DestinationFactory factory, PersistenceAdapter adapter)
      throws Refusal {
    set(DestinationFactoryImpl.class, "persistenceAdapter", factory, adapter);
  }

  public static void setTransactionStore(TransactionBroker broker, TransactionStore store)
      throws Refusal {
    set(TransactionBroker.class, "transactionStore", broker, store);
  }

  /** The counter in the ids of scheduled messages. All brokers in a JVM share it. */
  public static LongSequenceGenerator schedulerIds() throws Refusal {
    return (LongSequenceGenerator) get(SchedulerBroker.class, "longGenerator", null);
  }

  public static void setSchedulerStore(SchedulerBroker broker, JobSchedulerStore store)
      throws Refusal {
    set(SchedulerBroker.class, "store", broker, store);
  }

  public static ConnectionContext contextOf(SchedulerBroker scheduler) throws Refusal {
    return (ConnectionContext) get(SchedulerBroker.class, "context", scheduler);
  }

  /** Gives the broker its scheduler. The broker then neither adds its listener nor starts it. */
  public static void setJobScheduler(SchedulerBroker broker, JobScheduler scheduler)
      throws Refusal {
    set(SchedulerBroker.class, "scheduler", broker, scheduler);
  }

  @SuppressWarnings("unchecked")
  public static List<Synchronization> synchronizationsOf(Transaction transaction) throws Refusal {
    return (List<Synchronization>) get(Transaction.class, "synchronizations", transaction);
  }

  @SuppressWarnings("unchecked")
  public static Map<String, Set<String>> selectorsOf(SubQueueSelectorCacheBroker cache)
      throws Refusal {
    return (Map<String, Set<String>>)
        get(SubQueueSelectorCacheBroker.class, "subSelectorCache", cache);
  }

  /** The topic's retained message, or null. */
  public static Message retainedBy(RetainedMessageSubscriptionRecoveryPolicy policy) {
    Object retained =
        getChecked(RetainedMessageSubscriptionRecoveryPolicy.class, "retainedMessage", policy);
    return retained == null ? null : ((MessageReference) retained).getMessage();
  }

  public static void retain(RetainedMessageSubscriptionRecoveryPolicy policy, Message message)
      throws Refusal {
    set(RetainedMessageSubscriptionRecoveryPolicy.class, "retainedMessage", policy, message);
  }

  /** Makes JMX, and so the web console, report the broker as {@code Slave}. */
  public static void setSlave(BrokerService service) throws Refusal {
    set(BrokerService.class, "slave", service, true);
  }

  /** Loads the XML's destinations, and the consumer queues of the virtual topics now in force. */
  public static void startDestinations(BrokerService service) throws Exception {
    set(BrokerService.class, "virtualConsumerDestinationFilter", service, null);
    call(method(BrokerService.class, "startDestinations"), service);
  }

  /** Moves into the queue's cursor the messages that the store has indexed, for dispatch. */
  public static void dispatchPlaced(Queue queue) throws Exception {
    call(method(Queue.class, "doPendingCursorAdditions"), queue);
  }

  /** Appends a message that is already in the store to the queue's cursor. */
  public static void addToCursor(Queue queue, Message stored) throws Exception {
    Lock lock = ((ReadWriteLock) get(Queue.class, "messagesLock", queue)).writeLock();
    lock.lock();
    try {
      queue.getMessages().addMessageLast(stored);
    } finally {
      lock.unlock();
    }
  }

  public static Transport transportOf(TransportConnection connection) throws Refusal {
    return (Transport) get(TransportConnection.class, "transport", connection);
  }

  public static void setTransport(TransportConnection connection, Transport transport)
      throws Refusal {
    set(TransportConnection.class, "transport", connection, transport);
  }

  /**
   * Finds the field behind a bean property that has no getter: the class's only array of that type,
   * or else the field with the property's name and type. Returns null if there is none.
   */
  public static Field fieldBehind(PropertyDescriptor property) {
    List<Field> candidates =
        new ArrayList<>(List.of(property.getWriteMethod().getDeclaringClass().getDeclaredFields()));
    candidates.removeIf(
        each ->
            each.getType() != property.getPropertyType() || Modifier.isStatic(each.getModifiers()));
    if (candidates.size() != 1 || !property.getPropertyType().isArray()) {
      candidates.removeIf(each -> !each.getName().equals(property.getName()));
    }
    return candidates.isEmpty() || !candidates.get(0).trySetAccessible() ? null : candidates.get(0);
  }

  /**
   * True if a boolean property is kept in an {@code int} field, to tell "false" from "not set", and
   * that field differs between {@code bean} and an unconfigured bean.
   */
  public static boolean isSetBehind(PropertyDescriptor flag, Object bean, Object unconfigured) {
    if (flag.getPropertyType() != boolean.class) {
      return false;
    }
    try {
      Field backing =
          field(flag.getWriteMethod().getDeclaringClass(), flag.getName(), Object.class);
      return backing.getType() == int.class && backing.getInt(bean) != backing.getInt(unconfigured);
    } catch (Refusal | IllegalAccessException noSuchField) {
      return false;
    }
  }

  /**
   * Clears the duplicate check of the default dead letter strategy, which is static and so outlives
   * a restart within the JVM. Otherwise the strategy would drop, as a duplicate, a dead letter that
   * the broker began to move before the restart and could not store.
   */
  public static void forgetDeadLetters() throws Refusal {
    Object strategy = Destination.DEFAULT_DEAD_LETTER_STRATEGY;
    ((ActiveMQMessageAudit) get(SharedDeadLetterStrategy.class, "messageAudit", strategy)).clear();
  }

  /** The operations of each transaction that has not committed. KahaDB locks the map itself. */
  public static Map<?, ?> openTransactions(MessageDatabase database) throws Refusal {
    return (Map<?, ?>) get(MessageDatabase.class, "inflightTransactions", database);
  }

  /** KahaDB's index lock: a read-write lock before 5.19.2 and 6.2.1, and a plain lock since. */
  public static Object indexLock(MessageDatabase database) throws Refusal {
    return get(MessageDatabase.class, "indexLock", database);
  }

  @SuppressWarnings("unchecked")
  public static List<JmsConnector> jmsConnectors(BrokerService service) throws Refusal {
    return (List<JmsConnector>) get(BrokerService.class, "jmsConnectors", service);
  }

  /** The queue's reference to a message that it has paged into memory, or null. */
  public static QueueMessageReference pagedIn(Queue queue, MessageId id) throws Refusal {
    Lock lock = ((ReadWriteLock) get(Queue.class, "pagedInMessagesLock", queue)).readLock();
    lock.lock();
    try {
      return (QueueMessageReference)
          ((PendingList) get(Queue.class, "pagedInMessages", queue)).get(id);
    } finally {
      lock.unlock();
    }
  }

  /** Removes one message from a queue. Each public way to do so would first page more in. */
  public static void remove(Queue queue, ConnectionContext context, QueueMessageReference message)
      throws Exception {
    call(
        method(Queue.class, "removeMessage", ConnectionContext.class, QueueMessageReference.class),
        queue,
        context,
        message);
  }

  /** True if the connector has bound its port. The public getter would bind the port to answer. */
  public static boolean hasServer(TransportConnector connector) {
    return getChecked(TransportConnector.class, "server", connector) != null;
  }

  public static List<?> cursorsOf(StoreDurableSubscriberCursor subscriber) throws Refusal {
    return (List<?>) get(StoreDurableSubscriberCursor.class, "storePrefetches", subscriber);
  }

  public static void clearProxyConnectors(BrokerService service) throws Refusal {
    ((List<?>) get(BrokerService.class, "proxyConnectors", service)).clear();
  }

  private static Method method(Class<?> type, String name, Class<?>... parameters) throws Refusal {
    try {
      Method method = type.getDeclaredMethod(name, parameters);
      method.setAccessible(true);
      return method;
    } catch (NoSuchMethodException | RuntimeException failure) {
      throw unsupported(type, name, failure);
    }
  }

  /** Calls a method, and throws the method's own exception without reflection's wrapper. */
  public static Object call(Method method, Object target, Object... arguments) throws Exception {
    try {
      return method.invoke(target, arguments);
    } catch (InvocationTargetException failure) {
      if (failure.getCause() instanceof Error) {
        throw (Error) failure.getCause();
      }
      throw (Exception) failure.getCause();
    }
  }

  /** Reads a field that {@link #checkLateMembers} has verified, so no refusal is expected. */
  private static Object getChecked(Class<?> type, String name, Object target) {
    try {
      return get(type, name, target);
    } catch (Refusal checkedAtStart) {
      throw new IllegalStateException(checkedAtStart);
    }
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

  private static Field field(Class<?> type, String name, Class<?> expectedType) throws Refusal {
    Field known = FIELDS.get(List.of(type, name, expectedType));
    if (known != null) {
      return known;
    }
    try {
      Field field = type.getDeclaredField(name);
      if (!field.getType().isPrimitive()) {
        field.getType().asSubclass(expectedType);
      }
      field.setAccessible(true);
      FIELDS.put(List.of(type, name, expectedType), field);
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

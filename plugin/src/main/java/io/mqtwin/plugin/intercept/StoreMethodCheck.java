package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Refusal;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.Set;
import java.util.TreeSet;
import java.util.stream.Collectors;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;
import org.apache.activemq.store.TransactionStore;

/**
 * Refuses an ActiveMQ version whose store interfaces have a method that the plugin does not know,
 * because that method could be a write that would reach no standby. Each known method is either
 * intercepted or changes no message.
 */
public final class StoreMethodCheck {
  /** The methods that {@link QueueStore} and {@link TopicStore} need not intercept. */
  private static final Set<String> PASSED_THROUGH =
      Set.of(
          "start()",
          "stop()",
          "dispose(ConnectionContext)",
          "getDestination()",
          "getType()",
          "getMessageSize()",
          "getMessageSize(String, String)",
          "getMessageStoreStatistics()",
          "getMessageStoreSubStatistics()",
          "getAllSubscriptions()",
          "lookupSubscription(String, String)",
          "isPrioritizedMessages()",
          "recoverExpired(Set, int)",
          "recoverMessages(MessageRecoveryContext)",
          "recoverNextMessages(int, int, MessageRecoveryListener)",
          // The rest change only the store's state in memory.
          "registerIndexListener(IndexListener)",
          "resetBatching()",
          "resetBatching(String, String)",
          "setBatch(MessageId)",
          "setMemoryUsage(MemoryUsage)",
          "setPrioritizedMessages(boolean)");

  /**
   * The known methods of the persistence adapter. The proxy in {@code Installer} intercepts the
   * first eight, and the others change no message in KahaDB.
   */
  private static final Set<String> ADAPTER_METHODS =
      Set.of(
          "getDestinations()",
          "createQueueMessageStore(ActiveMQQueue)",
          "createTopicMessageStore(ActiveMQTopic)",
          "removeQueueMessageStore(ActiveMQQueue)",
          "removeTopicMessageStore(ActiveMQTopic)",
          "deleteAllMessages()",
          "createTransactionStore()",
          "createJobSchedulerStore()",
          "start()",
          "stop()",
          "beginTransaction(ConnectionContext)",
          "commitTransaction(ConnectionContext)",
          "rollbackTransaction(ConnectionContext)",
          "getLastMessageBrokerSequenceId()",
          "getLastProducerSequenceId(ProducerId)",
          "getDirectory()",
          "setDirectory(File)",
          "setUsageManager(SystemUsage)",
          "setBrokerName(String)",
          "checkpoint(boolean)",
          "size()",
          "allowIOResumption()");

  private StoreMethodCheck() {}

  public static void check() throws Refusal {
    check(MessageStore.class, PASSED_THROUGH, QueueStore.class.getDeclaredMethods());
    check(TopicMessageStore.class, PASSED_THROUGH, TopicStore.class.getDeclaredMethods());
    check(TransactionStore.class, Set.of(), Transactions.class.getDeclaredMethods());
    check(PersistenceAdapter.class, ADAPTER_METHODS);
  }

  private static void check(Class<?> type, Set<String> known, Method... intercepted)
      throws Refusal {
    Set<String> unknown = signatures(type.getMethods());
    unknown.removeAll(known);
    unknown.removeAll(signatures(intercepted));
    if (!unknown.isEmpty()) {
      throw new Refusal(
          "mqtwin does not support this broker: it does not know what "
              + type.getSimpleName()
              + "."
              + unknown.iterator().next()
              + " writes; upgrade the plugin");
    }
  }

  private static Set<String> signatures(Method[] methods) {
    Set<String> all = new TreeSet<>();
    for (Method method : methods) {
      if (!Modifier.isStatic(method.getModifiers())) {
        all.add(
            Arrays.stream(method.getParameterTypes())
                .map(Class::getSimpleName)
                .collect(Collectors.joining(", ", method.getName() + "(", ")")));
      }
    }
    return all;
  }
}

package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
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
 * Refuses a broker whose stores have a method that the plugin does not know, as it could be a write
 * that would reach no standby. Each known one is intercepted, or changes no message.
 */
public final class StoreMethodCheck {
  /** Those that the wrappers pass on as they are. */
  private static final Set<String> READS =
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
          // These change only what the store holds in memory.
          "registerIndexListener(IndexListener)",
          "resetBatching()",
          "resetBatching(String, String)",
          "setBatch(MessageId)",
          "setMemoryUsage(MemoryUsage)",
          "setPrioritizedMessages(boolean)");

  /** {@link BrokerInternals} intercepts the first eight. The others change no message in KahaDB. */
  private static final Set<String> OF_THE_ADAPTER =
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
    check(MessageStore.class, READS, QueueStore.class.getDeclaredMethods());
    check(TopicMessageStore.class, READS, TopicStore.class.getDeclaredMethods());
    check(TransactionStore.class, Set.of(), Transactions.class.getDeclaredMethods());
    check(PersistenceAdapter.class, OF_THE_ADAPTER);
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

package io.mqtwin.plugin;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.intercept.StoreWrapper;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.mirror.BeanProperties;
import io.mqtwin.plugin.store.SchedulerStore;
import java.lang.reflect.Proxy;
import java.security.SecureRandom;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.TransactionBroker;
import org.apache.activemq.broker.region.DestinationFactory;
import org.apache.activemq.broker.region.RegionBroker;
import org.apache.activemq.broker.scheduler.JobSchedulerStore;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.broker.scheduler.memory.InMemoryJobSchedulerStore;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.scheduler.JobSchedulerStoreImpl;
import org.apache.activemq.store.kahadb.scheduler.MqtwinSchedulerStore;

/** Replaces the broker's message, transaction and scheduler stores with the plugin's wrappers. */
final class Installer {
  private Installer() {}

  /** Routes the broker's destination stores and its transactions through the plugin. */
  static void install(Broker broker, StoreWrapper stores, Transactions transactions)
      throws Refusal {
    DestinationFactory factory =
        BrokerInternals.destinationFactoryOf((RegionBroker) broker.getAdaptor(RegionBroker.class));
    BrokerInternals.setAdapter(factory, wrap(BrokerInternals.adapterOf(factory), stores));
    BrokerInternals.setTransactionStore(
        (TransactionBroker) broker.getAdaptor(TransactionBroker.class), transactions);
  }

  /**
   * Replaces KahaDB's scheduler store with one that uses the same files and reports each change.
   * Returns null if the broker has no scheduler, or keeps its scheduled messages only in memory.
   */
  static SchedulerStore watchScheduler(Broker broker) throws Exception {
    BrokerService service = broker.getBrokerService();
    Broker scheduler = broker.getAdaptor(SchedulerBroker.class);
    JobSchedulerStore stock = scheduler == null ? null : service.getJobSchedulerStore();
    if (stock == null || stock instanceof InMemoryJobSchedulerStore) {
      return null;
    }
    if (stock.getClass() != JobSchedulerStoreImpl.class) {
      throw new Refusal(
          "mqtwin cannot replicate the scheduler store "
              + stock.getClass().getSimpleName()
              + "; use KahaDB's");
    }
    // A scheduled message's id is its producer's id plus this counter. A producer outlives a
    // restart or a failover, so the counter starts at a random value to keep ids unique.
    BrokerInternals.schedulerIds().setLastSequenceId(new SecureRandom().nextLong() >>> 2);
    MqtwinSchedulerStore watched = new MqtwinSchedulerStore();
    boolean wasStarted = ((JobSchedulerStoreImpl) stock).isStarted();
    stock.stop();
    BeanProperties.copy(stock, watched);
    service.setJobSchedulerStore(watched);
    if (wasStarted) {
      watched.start();
    }
    service.getSystemUsage().getJobSchedulerUsage().setStore(watched);
    BrokerInternals.setSchedulerStore((SchedulerBroker) scheduler, watched);
    return watched;
  }

  /** A proxy that hands out the plugin's stores, and refuses calls that it could not record. */
  private static PersistenceAdapter wrap(PersistenceAdapter adapter, StoreWrapper stores) {
    return (PersistenceAdapter)
        Proxy.newProxyInstance(
            Installer.class.getClassLoader(),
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
                  // KahaDB does nothing here, and mKahaDB would delete a journal that is in use.
                  return null;
                case "deleteAllMessages":
                case "createTransactionStore":
                case "createJobSchedulerStore":
                  throw new Refusal("mqtwin cannot record the store's " + method.getName());
                default:
                  return BrokerInternals.call(method, adapter, arguments);
              }
            });
  }
}

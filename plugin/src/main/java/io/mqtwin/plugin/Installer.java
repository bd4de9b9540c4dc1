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

/** Puts the plugin's stores in the place of the broker's own, as the plugin is installed. */
final class Installer {
  private Installer() {}

  /** Puts the plugin between the broker and its store. */
  static void install(Broker broker, StoreWrapper stores, Transactions transactions)
      throws Refusal {
    DestinationFactory factory =
        BrokerInternals.destinationFactoryOf((RegionBroker) broker.getAdaptor(RegionBroker.class));
    BrokerInternals.setAdapter(factory, wrap(BrokerInternals.adapterOf(factory), stores));
    BrokerInternals.setTransactionStore(
        (TransactionBroker) broker.getAdaptor(TransactionBroker.class), transactions);
  }

  /** Puts a job store that tells of its changes in the place of KahaDB's. Null if there is none. */
  static SchedulerStore watchScheduler(Broker broker) throws Exception {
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
    BrokerInternals.schedulerIds().setLastSequenceId(new SecureRandom().nextLong() >>> 2);
    MqtwinSchedulerStore watched = new MqtwinSchedulerStore();
    boolean wasStarted = ((JobSchedulerStoreImpl) plain).isStarted();
    plain.stop();
    BeanProperties.copy(plain, watched);
    service.setJobSchedulerStore(watched);
    if (wasStarted) {
      watched.start();
    }
    service.getSystemUsage().getJobSchedulerUsage().setStore(watched);
    BrokerInternals.setSchedulerStore((SchedulerBroker) scheduler, watched);
    return watched;
  }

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
                  return null; // KahaDB does nothing, and mKahaDB would delete a journal that is in
                               // use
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

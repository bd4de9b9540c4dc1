package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.store.SchedulerStore;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.broker.TransactionBroker;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.transaction.Synchronization;

/**
 * Makes a transaction's scheduled messages part of its commit, or of its prepare. ActiveMQ would
 * schedule them one by one after the commit, and has them only in memory until then.
 */
public final class ScheduledSends extends BrokerFilter {
  private static final List<String> TIMINGS =
      List.of("AMQ_SCHEDULED_DELAY", "AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_CRON");

  private final Transactions transactions;
  private final SchedulerStore jobs;
  private final TransactionBroker open;

  public ScheduledSends(Broker next, Transactions transactions, SchedulerStore jobs) {
    super(next);
    this.transactions = transactions;
    this.jobs = jobs;
    open = (TransactionBroker) next.getAdaptor(TransactionBroker.class);
  }

  /** Such a message reaches no store yet, and must count towards its transaction's limit. */
  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    TransactionId id = message.getTransactionId();
    boolean isScheduled =
        id != null && TIMINGS.stream().anyMatch(message.getProperties()::containsKey);
    super.send(exchange, message);
    if (isScheduled) {
      transactions.weigh(id, message.getSize());
    }
  }

  @Override
  public int prepareTransaction(ConnectionContext context, TransactionId id) throws Exception {
    takeJobs(context, id);
    return super.prepareTransaction(context, id);
  }

  @Override
  public void commitTransaction(ConnectionContext context, TransactionId id, boolean onePhase)
      throws Exception {
    takeJobs(context, id);
    super.commitTransaction(context, id, onePhase);
  }

  /** Runs the scheduler's steps early, and keeps their jobs from its store. */
  private void takeJobs(ConnectionContext context, TransactionId id) throws Exception {
    List<Synchronization> all =
        BrokerInternals.synchronizationsOf(open.getTransaction(context, id, true));
    List<Synchronization> steps;
    synchronized (all) {
      steps = all.stream().filter(ScheduledSends::isSchedulers).collect(Collectors.toList());
      all.removeIf(ScheduledSends::isSchedulers);
    }
    try {
      for (Synchronization step : steps) {
        transactions.addJob(id, jobs.withhold(step::afterCommit));
      }
    } catch (Exception invalid) {
      transactions.doom(id, new Refusal("it cannot schedule a message: " + invalid.getMessage()));
    }
  }

  private static boolean isSchedulers(Synchronization step) {
    return step.getClass().getName().startsWith(SchedulerBroker.class.getName());
  }
}

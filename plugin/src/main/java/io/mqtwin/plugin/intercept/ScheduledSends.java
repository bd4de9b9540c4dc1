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
 * Makes the scheduled messages that a transaction sends part of its commit or prepare. ActiveMQ
 * alone would keep them in memory and schedule them one by one after the commit, so a crash could
 * lose some.
 */
public final class ScheduledSends extends BrokerFilter {
  private static final List<String> SCHEDULE_PROPERTIES =
      List.of("AMQ_SCHEDULED_DELAY", "AMQ_SCHEDULED_PERIOD", "AMQ_SCHEDULED_CRON");

  private final Transactions transactions;
  private final SchedulerStore schedulerStore;
  private final TransactionBroker transactionBroker;

  public ScheduledSends(Broker next, Transactions transactions, SchedulerStore schedulerStore) {
    super(next);
    this.transactions = transactions;
    this.schedulerStore = schedulerStore;
    transactionBroker = (TransactionBroker) next.getAdaptor(TransactionBroker.class);
  }

  /**
   * Counts a scheduled message toward {@code maxTransactionBytes}. Other messages are counted on
   * their way to the store, which a scheduled one does not reach yet.
   */
  @Override
  public void send(ProducerBrokerExchange exchange, Message message) throws Exception {
    TransactionId id = message.getTransactionId();
    boolean isScheduled =
        id != null && SCHEDULE_PROPERTIES.stream().anyMatch(message.getProperties()::containsKey);
    super.send(exchange, message);
    if (isScheduled) {
      transactions.addBytes(id, message.getSize());
    }
  }

  @Override
  public int prepareTransaction(ConnectionContext context, TransactionId id) throws Exception {
    takeSchedules(context, id);
    return super.prepareTransaction(context, id);
  }

  @Override
  public void commitTransaction(ConnectionContext context, TransactionId id, boolean onePhase)
      throws Exception {
    takeSchedules(context, id);
    super.commitTransaction(context, id, onePhase);
  }

  /**
   * Removes the scheduler's after-commit callbacks from a transaction and runs them now. What they
   * would have written to the scheduler's store is added to the transaction instead. An invalid
   * schedule makes the transaction roll back.
   */
  private void takeSchedules(ConnectionContext context, TransactionId id) throws Exception {
    List<Synchronization> all =
        BrokerInternals.synchronizationsOf(transactionBroker.getTransaction(context, id, true));
    List<Synchronization> steps;
    synchronized (all) {
      steps = all.stream().filter(ScheduledSends::isSchedulerStep).collect(Collectors.toList());
      all.removeIf(ScheduledSends::isSchedulerStep);
    }
    try {
      for (Synchronization step : steps) {
        transactions.addSchedule(id, schedulerStore.withhold(step::afterCommit));
      }
    } catch (Exception invalid) {
      transactions.markRollbackOnly(
          id, new Refusal("it cannot schedule a message: " + invalid.getMessage()));
    }
  }

  private static boolean isSchedulerStep(Synchronization step) {
    return step.getClass().getName().startsWith(SchedulerBroker.class.getName());
  }
}

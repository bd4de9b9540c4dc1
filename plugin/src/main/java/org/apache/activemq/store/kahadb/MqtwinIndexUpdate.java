package org.apache.activemq.store.kahadb;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.store.kahadb.MessageDatabase.Operation;
import org.apache.activemq.store.kahadb.data.KahaAddMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.store.kahadb.disk.page.MqtwinPageTransaction;
import org.apache.activemq.store.kahadb.disk.page.Transaction;

/**
 * Makes KahaDB update its index for a large transaction in a {@link MqtwinPageTransaction}.
 *
 * <p>KahaDB keeps a list of operations for each open transaction, and runs them at the commit. This
 * class replaces that list by one whose first operation runs them all. KahaDB's own code still does
 * the locking, makes each change, and handles a failure; its recovery does not use this class.
 */
final class MqtwinIndexUpdate {
  /** Fewer operations seldom change a page twice. */
  private static final int MIN_OPERATIONS = 4;

  private final KahaDBStore store;
  private final Map<TransactionId, List<Operation<?>>> open;

  @SuppressWarnings("unchecked")
  MqtwinIndexUpdate(KahaDBStore store) throws Refusal {
    this.store = store;
    open = (Map<TransactionId, List<Operation<?>>>) BrokerInternals.openTransactions(store);
  }

  /** Call just before the transaction's commit. */
  void gather(KahaTransactionInfo transaction) {
    synchronized (open) {
      open.computeIfPresent(
          TransactionIdConversion.convert(transaction),
          (id, operations) -> operations.size() < MIN_OPERATIONS ? operations : asOne(operations));
    }
  }

  /**
   * KahaDB keeps the journal files that the operations' locations name. So the first operation's
   * location stays in the list, and so does the last one in each file.
   */
  private List<Operation<?>> asOne(List<Operation<?>> operations) {
    Transaction.Closure<IOException> all =
        tx -> {
          for (Operation<?> operation : operations) {
            operation.execute(tx);
          }
        };
    List<Operation<?>> replacement = new ArrayList<>();
    replacement.add(
        operationAt(
            operations.get(0).getLocation(),
            unused -> MqtwinPageTransaction.run(store.pageFile, all)));
    for (int index = 0; index < operations.size(); index++) {
      Location at = operations.get(index).getLocation();
      if (index + 1 == operations.size()
          || operations.get(index + 1).getLocation().getDataFileId() != at.getDataFileId()) {
        replacement.add(operationAt(at, unused -> {}));
      }
    }
    return Collections.synchronizedList(replacement);
  }

  /** Extends the add, because the constructor of {@code Operation} differs between versions. */
  private Operation<?> operationAt(Location location, Transaction.Closure<IOException> work) {
    return store.new AddOperation(new KahaAddMessageCommand(), location, null) {
      @Override
      public void execute(Transaction tx) throws IOException {
        work.execute(tx);
      }
    };
  }
}

package org.apache.activemq.store.kahadb;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.LocalTransactionId;
import org.apache.activemq.command.TransactionId;
import org.apache.activemq.store.kahadb.MessageDatabase.Operation;
import org.apache.activemq.store.kahadb.data.KahaAddMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.disk.journal.Location;
import org.apache.activemq.store.kahadb.disk.page.MqtwinPageTransaction;
import org.apache.activemq.store.kahadb.disk.page.Transaction;

/**
 * Prepares the update of KahaDB's index that a commit makes.
 *
 * <p>KahaDB keeps a list of operations for each open transaction, and runs them at the commit. This
 * class replaces a long list by one whose first operation runs them all in a {@link
 * MqtwinPageTransaction}. KahaDB's own code still does the locking, makes each change, and handles
 * a failure; its recovery does not use this class.
 *
 * <p>KahaDB forgets a transaction before it updates the index. If the update failed, a checkpoint
 * would then move the start of recovery into the transaction, which would be applied in part. So a
 * stand-in keeps the transaction's first location open until the update has succeeded.
 */
final class MqtwinIndexUpdate {
  /** Fewer operations seldom change a page twice. */
  private static final int MIN_OPERATIONS = 4;

  private static final TransactionId STAND_IN =
      new LocalTransactionId(new ConnectionId("mqtwin-stand-in"), 0);

  private final KahaDBStore store;
  private final Map<TransactionId, List<Operation<?>>> open;

  @SuppressWarnings("unchecked")
  MqtwinIndexUpdate(KahaDBStore store) throws Refusal {
    this.store = store;
    open = (Map<TransactionId, List<Operation<?>>>) BrokerInternals.openTransactions(store);
  }

  /** Call just before the transaction's commit. */
  void begin(KahaTransactionInfo transaction) {
    TransactionId id = TransactionIdConversion.convert(transaction);
    synchronized (open) {
      List<Operation<?>> operations = open.get(id);
      if (operations != null && !operations.isEmpty()) {
        open.putIfAbsent(STAND_IN, List.of(operations.get(0)));
        if (operations.size() >= MIN_OPERATIONS) {
          open.put(id, asOne(operations));
        }
      }
    }
  }

  /** Call only if the commit has succeeded. */
  void end() {
    synchronized (open) {
      open.remove(STAND_IN);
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

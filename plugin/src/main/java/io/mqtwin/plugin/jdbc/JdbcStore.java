package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.store.Readers;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.ReentrantLock;
import java.util.stream.Collectors;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.jdbc.JDBCPersistenceAdapter;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * {@link Store} on the tables of a {@code jdbcPersistenceAdapter}, with KahaDB's semantics.
 * ActiveMQ's adapter supplies only the data source, the tables and the locker. Its message stores
 * are not used, because they read uncommitted rows and hide SQL errors.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>A batch or a change is one transaction, which commits only while this broker is the
 *       database's writer; see {@link Ledger}.
 *   <li>After every commit, a broker without the plugin could run on the tables and lose nothing.
 *   <li>One lock covers each query, and each transaction up to its commit.
 * </ul>
 *
 * <p>The class errs towards restarting the broker. After a failure it is unknown whether a commit
 * stands, so nothing is retried: every later call fails too, and the next start finds out.
 */
public final class JdbcStore implements Store {
  interface Work<T> {
    T run(Database database) throws SQLException, IOException;
  }

  private static final Logger LOG = LoggerFactory.getLogger(JdbcStore.class);

  private final JDBCPersistenceAdapter adapter;
  private final long neededBytes;
  private final ReentrantLock lock = new ReentrantLock();
  private final List<Session> sessions = new CopyOnWriteArrayList<>();
  private final JdbcReaders readers = new JdbcReaders(this);
  private volatile Database database;
  private volatile Throwable failure;

  private JdbcStore(JDBCPersistenceAdapter adapter, long neededBytes) {
    this.adapter = adapter;
    this.neededBytes = neededBytes;
  }

  /**
   * Returns the store without connecting to it, or refuses a setting of the adapter. {@code
   * neededBytes} is the largest message or transaction that the plugin is set to accept.
   */
  public static Store of(PersistenceAdapter adapter, long neededBytes) throws Refusal {
    StockAdapter.refuseUnfitSettings((JDBCPersistenceAdapter) adapter);
    return new JdbcStore((JDBCPersistenceAdapter) adapter, neededBytes);
  }

  @Override
  public void recover() throws IOException {
    StockAdapter.refuseUnfitLocker(adapter);
    StockAdapter.takeOver(adapter, producer -> database.ledger.lastSequenceOf(producer));
    try {
      database = new Database(adapter, connect(), connect(), neededBytes);
    } catch (SQLException cause) {
      throw new IOException("mqtwin cannot open the database: " + cause.getMessage(), cause);
    } finally {
      if (database == null) {
        endSessions();
      }
    }
  }

  private Session connect() throws SQLException, IOException {
    Session session = new Session(adapter.getDataSource().getConnection());
    sessions.add(session);
    return session;
  }

  private void endSessions() {
    sessions.forEach(Session::end);
    sessions.clear();
  }

  <T> T locked(Work<T> work) throws IOException {
    lock.lock();
    try {
      if (failure == null) {
        try {
          return work.run(database);
        } catch (SQLException | IOException | RuntimeException | Error cause) {
          failure = cause;
          endSessions(); // which rolls back, and frees the rows for the next master
        }
      }
      throw new IOException("the database has failed: " + failure.getMessage(), failure);
    } finally {
      lock.unlock();
    }
  }

  /** Null if the destination does not exist. Needs no lock. */
  StoredDestination stored(String destination) {
    return database.catalog.destinations.get(destination);
  }

  @Override
  public Batch begin() {
    List<Event> events = new ArrayList<>();
    List<Placed> listeners = new ArrayList<>();
    return new Batch() {
      @Override
      public void add(Event event, Placed placed) throws Refusal {
        refuseIfTooBig(event.body.length);
        events.add(event);
        listeners.add(placed);
      }

      @Override
      public void remove(Event event) {
        events.add(event);
        listeners.add(null);
      }

      @Override
      public void commit() throws IOException {
        locked(
            open -> {
              // Even an empty one, as it may be empty only because another master has written.
              open.commit(events, listeners);
              return null;
            });
      }

      @Override
      public void rollback() {
        events.clear();
        listeners.clear();
      }
    };
  }

  @Override
  public void refuseIfTooBig(long bytes) throws Refusal {
    if (bytes > database.schema.maxBodyBytes) {
      throw new Refusal(
          String.format(
              "the database holds a message or a prepared transaction of at most %d bytes, and this"
                  + " one has %d; split it, or on MySQL and MariaDB raise max_allowed_packet",
              database.schema.maxBodyBytes, bytes));
    }
  }

  @Override
  public void prefetch(List<Event> events) throws IOException {
    locked(
        open -> {
          open.prefetch(events);
          return null;
        });
  }

  @Override
  public void change(Event event) throws IOException {
    refuseIfTooBig(event.body.length);
    locked(
        open -> {
          open.change(event, readers.isPrioritized(event.destination));
          return null;
        });
  }

  @Override
  public SortedSet<String> destinations() {
    return new TreeSet<>(database.catalog.destinations.navigableKeySet());
  }

  @Override
  public boolean exists(String destination) {
    return stored(destination) != null;
  }

  @Override
  public long count(String destination) {
    StoredDestination stored = stored(destination);
    return stored == null ? 0 : stored.committedCount;
  }

  @Override
  public long bytes(String destination) {
    StoredDestination stored = stored(destination);
    return stored == null ? 0 : stored.committedBytes;
  }

  @Override
  public long freeBytes() {
    return Long.MAX_VALUE; // SQL has no way to ask
  }

  @Override
  public List<Event> subscriptions(String destination) throws IOException {
    if (!Destinations.isTopic(destination)) {
      return List.of();
    }
    return locked(
        open -> {
          List<Event> events = new ArrayList<>();
          StoredDestination topic = stored(destination);
          for (Subscription each :
              topic == null ? List.<Subscription>of() : topic.subscriptions.values()) {
            Event event = new Event(Event.Kind.SUBSCRIBE, destination, "");
            event.subscription = each.name;
            event.body = each.entry.content;
            events.add(event);
          }
          return events;
        });
  }

  @Override
  public Pending find(String destination, String key) throws IOException {
    return locked(
        open -> {
          Key stored = open.keyOf(destination, key);
          Row row = stored == null ? null : open.find(stored);
          return row == null ? null : pendingOf(key, row);
        });
  }

  @Override
  public Event read(String destination, String key) throws IOException {
    Row row =
        locked(
            open -> {
              Key stored = open.keyOf(destination, key);
              return stored == null ? null : open.rows.read(stored);
            });
    if (row == null) {
      return null;
    }
    Event add = new Event(Event.Kind.ADD, destination, key);
    add.priority = row.band;
    add.prioritized = row.prioritized;
    add.body = row.body;
    return add;
  }

  @Override
  public List<Pending> page(String destination, long order, int limit) throws IOException {
    return locked(
        open -> {
          List<Pending> page = new ArrayList<>();
          StoredDestination stored = stored(destination);
          for (Row row : stored == null ? List.<Row>of() : open.rows.page(stored, order, limit)) {
            page.add(pendingOf(open.rows.keyOf(row), row));
          }
          return page;
        });
  }

  private static Pending pendingOf(String key, Row row) {
    return new Pending(
        key, row.id, row.holders.stream().map(each -> each.name).collect(Collectors.toList()));
  }

  @Override
  public String lastKey(String destination) throws IOException {
    return locked(
        open -> {
          StoredDestination stored = stored(destination);
          Row row = stored == null ? null : open.rows.newestOfDefaultPriority(stored);
          return row == null ? null : open.rows.keyOf(row);
        });
  }

  @Override
  public void hide(List<MessageAck> acks) {
    acks.forEach(ack -> readers.hiddenBy(ack).hide(ack.getLastMessageId().toProducerKey()));
  }

  @Override
  public void reveal(List<MessageAck> acks, boolean rolledBack) {
    for (MessageAck ack : acks) {
      readers.hiddenBy(ack).reveal(ack.getLastMessageId().toProducerKey(), rolledBack);
    }
  }

  @Override
  public boolean isLockedByCaller() {
    return lock.isHeldByCurrentThread();
  }

  @Override
  public boolean isBlank() throws IOException {
    return locked(open -> open.catalog.lastId == 0 && open.catalog.destinations.isEmpty());
  }

  @Override
  public String findBreakSince(String queue) throws IOException {
    String key = lastKey(queue);
    if (key == null) {
      return "the database is new, or has been emptied";
    }
    return find(queue, key).order < database.ledger.foreignBefore
        ? "the broker ran on this database without the plugin, or its rows were changed by hand"
        : "";
  }

  @Override
  public void tidy(List<String> queues) throws IOException {
    tidyOnce();
  }

  private boolean tidyOnce() throws IOException {
    return locked(open -> open.tidy(readers.takeNewPolicies()));
  }

  @Override
  public Readers readers(PersistenceAdapter stock) {
    return readers;
  }

  @Override
  public void probe() throws IOException {
    try (Connection connection = adapter.getDataSource().getConnection()) {
      if (!connection.isValid(10)) {
        throw new IOException("the database does not answer");
      }
    } catch (SQLException cause) {
      throw new IOException("the database does not answer: " + cause.getMessage(), cause);
    }
  }

  /** Leaves every mark up to date, so that a stock broker repeats as little as it can. */
  @Override
  public void close() {
    try {
      boolean isDue = database != null && failure == null;
      while (isDue) {
        isDue = tidyOnce();
      }
    } catch (IOException cause) {
      LOG.warn("mqtwin: could not move the subscriptions' marks: {}", cause.getMessage());
    }
    failure = failure == null ? new IOException("the broker has stopped") : failure;
    endSessions();
  }
}

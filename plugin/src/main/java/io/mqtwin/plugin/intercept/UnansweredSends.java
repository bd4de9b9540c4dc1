package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import io.mqtwin.plugin.site.Commit;
import io.mqtwin.plugin.site.Operation;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.region.Queue;
import org.apache.activemq.command.Message;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Persistent sends whose clients ask for no answer, as with {@code useAsyncSend}. As on a broker
 * without the plugin, such a send does not wait for the disk, so many of them share one sync. They
 * keep their place in the order of commits.
 *
 * <p>A queue dispatches such a message only once it is stored. A topic dispatches it at once, and
 * the topic's reads of the store wait for it.
 */
public final class UnansweredSends {
  private static final Logger LOG = LoggerFactory.getLogger(UnansweredSends.class);

  /**
   * Above this share of a queue's memory limit a send waits for the disk, so that messages not yet
   * stored never fill the queue by themselves.
   */
  private static final int MAX_MEMORY_PERCENT = 90;

  /** A connection that has sent to more queues than this forgets those with an empty backlog. */
  private static final int MAX_IDLE_QUEUES = 256;

  /**
   * One queue's messages that are on their way to the store. They count against the queue's memory
   * limit.
   */
  final class QueueBacklog {
    private final Queue queue;
    private final ConcurrentLinkedQueue<Map.Entry<Commit, Message>> messages =
        new ConcurrentLinkedQueue<>();
    private final AtomicBoolean isDispatchScheduled = new AtomicBoolean();

    QueueBacklog(Queue queue) {
      this.queue = queue;
    }

    void add(Operation operation, Message message) throws IOException {
      Commit commit = site.committer().commitUnanswered(operation);
      message.incrementReferenceCount();
      messages.add(Map.entry(commit, message));
      currentBacklogs.get().add(this);
      commit.done.whenComplete((stored, refused) -> dispatchSoon());
      if (queue.getMemoryUsage().isFull(MAX_MEMORY_PERCENT)) {
        awaitStored();
      }
    }

    /**
     * Dispatches on another thread. The writing thread must not take the queue's locks, because
     * their holder may be waiting for a write.
     */
    private void dispatchSoon() {
      if (isDispatchScheduled.compareAndSet(false, true)) {
        executor.execute(
            () -> {
              isDispatchScheduled.set(false);
              dispatchStored();
            });
      }
    }

    private void awaitStored() throws IOException {
      if (!messages.isEmpty()) {
        site.committer().settle();
        dispatchStored();
      }
    }

    private synchronized void dispatchStored() {
      List<Map.Entry<Commit, Message>> done =
          messages.stream()
              .filter(each -> each.getKey().done.isDone())
              .collect(Collectors.toList());
      try {
        if (!done.isEmpty()) {
          BrokerInternals.dispatchPlaced(queue);
        }
      } catch (Exception failure) {
        LOG.warn("mqtwin: could not dispatch from {}: {}", queue.getName(), failure.toString());
      } finally {
        for (Map.Entry<Commit, Message> each : done) {
          messages.remove(each);
          each.getValue().decrementReferenceCount();
        }
      }
    }
  }

  private final Site site;
  private final Executor executor;

  /** For each connection, the queues that it has sent to since its last {@link #awaitStored}. */
  private final Map<ConnectionContext, Set<QueueBacklog>> byConnection = new ConcurrentHashMap<>();

  /** The sending connection's entry in {@link #byConnection}; null outside {@link #send}. */
  private final ThreadLocal<Set<QueueBacklog>> currentBacklogs = new ThreadLocal<>();

  public UnansweredSends(Site site, Executor executor) {
    this.site = site;
    this.executor = executor;
  }

  /** Runs a send, during which {@link DestinationWrites} does not wait for the disk. */
  public void send(ConnectionContext context, Callable<?> work) throws Exception {
    Set<QueueBacklog> queues =
        byConnection.computeIfAbsent(context, unused -> ConcurrentHashMap.newKeySet());
    if (queues.size() > MAX_IDLE_QUEUES) {
      queues.removeIf(each -> each.messages.isEmpty());
    }
    currentBacklogs.set(queues);
    try {
      work.call();
    } finally {
      currentBacklogs.set(null);
    }
  }

  /** True if the calling thread is inside {@link #send}. */
  boolean isSending() {
    return currentBacklogs.get() != null;
  }

  /**
   * Returns when a connection's earlier unanswered sends are durable and their queues can dispatch
   * them.
   */
  public void awaitStored(ConnectionContext context) throws IOException {
    Set<QueueBacklog> queues = context == null ? null : byConnection.remove(context);
    if (queues == null) {
      return;
    }
    try {
      site.committer().settle();
      queues.forEach(QueueBacklog::dispatchStored);
    } catch (Refusal stopping) {
      LOG.debug("mqtwin: did not wait for a connection's sends", stopping);
    }
  }
}

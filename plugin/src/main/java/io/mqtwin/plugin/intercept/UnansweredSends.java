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
 * Persistent sends whose clients ask for no answer. As on a stock broker, they do not wait for the
 * disk, so many share one sync. They keep their place in the order of commits.
 *
 * <p>A queue dispatches such a message once it is stored. A topic dispatches it at once, and its
 * reads of the store wait for it.
 */
public final class UnansweredSends {
  private static final Logger LOG = LoggerFactory.getLogger(UnansweredSends.class);

  /** Past this share of a queue's memory a send waits, so that these alone never fill it. */
  private static final int MAX_MEMORY_PERCENT = 90;

  private static final int MAX_IDLE_QUEUES = 256;

  /** One queue's messages on their way to the store. They count against its memory limit. */
  final class Waiting {
    private final Queue queue;
    private final ConcurrentLinkedQueue<Map.Entry<Commit, Message>> messages =
        new ConcurrentLinkedQueue<>();
    private final AtomicBoolean isDue = new AtomicBoolean();

    Waiting(Queue queue) {
      this.queue = queue;
    }

    void add(Operation operation, Message message) throws IOException {
      Commit commit = site.committer().commitUnanswered(operation);
      message.incrementReferenceCount();
      messages.add(Map.entry(commit, message));
      sender.get().add(this);
      commit.done.whenComplete((stored, refused) -> dispatchSoon());
      if (queue.getMemoryUsage().isFull(MAX_MEMORY_PERCENT)) {
        settle();
      }
    }

    /** Not on the writing thread, for which a holder of the queue's locks may be waiting. */
    private void dispatchSoon() {
      if (isDue.compareAndSet(false, true)) {
        executor.execute(
            () -> {
              isDue.set(false);
              dispatchStored();
            });
      }
    }

    private void settle() throws IOException {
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
          BrokerInternals.takePlaced(queue);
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

  /** The queues that each connection has sent to since it last settled. */
  private final Map<ConnectionContext, Set<Waiting>> byConnection = new ConcurrentHashMap<>();

  private final ThreadLocal<Set<Waiting>> sender = new ThreadLocal<>();

  public UnansweredSends(Site site, Executor executor) {
    this.site = site;
    this.executor = executor;
  }

  public void send(ConnectionContext context, Callable<?> work) throws Exception {
    Set<Waiting> queues =
        byConnection.computeIfAbsent(context, unused -> ConcurrentHashMap.newKeySet());
    if (queues.size() > MAX_IDLE_QUEUES) {
      queues.removeIf(each -> each.messages.isEmpty());
    }
    sender.set(queues);
    try {
      work.call();
    } finally {
      sender.set(null);
    }
  }

  /** True on the thread of such a send. */
  boolean isSending() {
    return sender.get() != null;
  }

  /** Returns when a connection's earlier sends are durable, and in their queues. */
  public void settle(ConnectionContext context) throws IOException {
    Set<Waiting> queues = context == null ? null : byConnection.remove(context);
    if (queues == null) {
      return;
    }
    try {
      site.committer().settle();
      queues.forEach(Waiting::dispatchStored);
    } catch (Refusal stopping) {
      LOG.debug("mqtwin: did not wait for a connection's sends", stopping);
    }
  }
}

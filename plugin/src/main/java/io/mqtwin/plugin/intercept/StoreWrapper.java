package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.Readers;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.HashSet;
import java.util.Set;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.TopicMessageStore;

/**
 * Stands between the broker and its persistence adapter. The broker gets a {@link QueueStore} or a
 * {@link TopicStore} for each destination, and never sees the plugin's reserved queues.
 */
public final class StoreWrapper {
  private final Site site;
  private final Readers readers;
  private final Transactions transactions;
  private final SynchronousSends synchronousSends;
  private final Lease lease;
  private final UnansweredSends unanswered;

  public StoreWrapper(
      Site site,
      Readers readers,
      Transactions transactions,
      SynchronousSends synchronousSends,
      Lease lease,
      UnansweredSends unanswered) {
    this.unanswered = unanswered;
    this.lease = lease;
    this.synchronousSends = synchronousSends;
    this.site = site;
    this.readers = readers;
    this.transactions = transactions;
  }

  /** The first caller is the broker's own start, which has the store's lock by then. */
  public Set<ActiveMQDestination> destinations() {
    site.setSlave(false);
    try {
      site.recorder();
    } catch (IOException failure) {
      throw new UncheckedIOException(failure.getMessage(), failure);
    }
    Set<ActiveMQDestination> visible = new HashSet<>(readers.destinations());
    visible.removeIf(destination -> Destinations.isReserved(Destinations.nameOf(destination)));
    return visible;
  }

  public MessageStore queue(ActiveMQQueue queue) throws IOException {
    String name = createIfAbsent(queue);
    MessageStore unwrapped = readers.queue(queue);
    return new QueueStore(unwrapped, writes(name, unwrapped));
  }

  public TopicMessageStore topic(ActiveMQTopic topic) throws IOException {
    String name = createIfAbsent(topic);
    TopicMessageStore unwrapped = readers.topic(topic);
    return new TopicStore(unwrapped, writes(name, unwrapped));
  }

  private DestinationWrites writes(String name, MessageStore unwrapped) {
    return new DestinationWrites(
        site, transactions, synchronousSends, lease, unanswered, name, unwrapped);
  }

  /**
   * Creates the destination with an event of its own, so that a standby has it even while it is
   * empty. Returns its name.
   */
  private String createIfAbsent(ActiveMQDestination destination) throws IOException {
    String name = Destinations.nameOf(destination);
    if (Destinations.isReserved(name)) {
      throw new Refusal(name + " is reserved for mqtwin; use another name");
    }
    site.refuseUnlessRoleServes();
    if (!site.store.exists(name)) {
      site.change(new Event(Event.Kind.CREATE, name, ""));
    }
    return name;
  }
}

package io.mqtwin.plugin.intercept;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.HashSet;
import java.util.Set;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;

/** Hands the broker its destinations' stores, wrapped, and hides the plugin's own. */
public final class StoreWrapper {
  private final Site site;
  private final PersistenceAdapter adapter;
  private final Transactions transactions;
  private final SynchronousSends synchronousSends;
  private final Lease lease;
  private final UnansweredSends unanswered;

  public StoreWrapper(
      Site site,
      PersistenceAdapter adapter,
      Transactions transactions,
      SynchronousSends synchronousSends,
      Lease lease,
      UnansweredSends unanswered) {
    this.unanswered = unanswered;
    this.lease = lease;
    this.synchronousSends = synchronousSends;
    this.site = site;
    this.adapter = adapter;
    this.transactions = transactions;
  }

  public Set<ActiveMQDestination> destinations() {
    Set<ActiveMQDestination> visible = new HashSet<>(adapter.getDestinations());
    visible.removeIf(destination -> Destinations.isReserved(Destinations.nameOf(destination)));
    return visible;
  }

  public MessageStore queue(ActiveMQQueue queue) throws IOException {
    String name = create(queue);
    MessageStore plain = adapter.createQueueMessageStore(queue);
    return new QueueStore(plain, writes(name, plain));
  }

  public TopicMessageStore topic(ActiveMQTopic topic) throws IOException {
    String name = create(topic);
    TopicMessageStore plain = adapter.createTopicMessageStore(topic);
    return new TopicStore(plain, writes(name, plain));
  }

  private DestinationWrites writes(String name, MessageStore plain) {
    return new DestinationWrites(
        site, transactions, synchronousSends, lease, unanswered, name, plain);
  }

  /** An empty destination is state too. */
  private String create(ActiveMQDestination destination) throws IOException {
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

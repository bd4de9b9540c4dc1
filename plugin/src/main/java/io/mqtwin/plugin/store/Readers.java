package io.mqtwin.plugin.store;

import java.io.IOException;
import java.util.Set;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.apache.activemq.store.MessageStore;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.TopicMessageStore;

/** The message stores through which the broker reads a {@link Store}. */
public interface Readers {
  Set<ActiveMQDestination> destinations();

  MessageStore queue(ActiveMQQueue queue) throws IOException;

  TopicMessageStore topic(ActiveMQTopic topic) throws IOException;

  /** ActiveMQ's own. */
  static Readers of(PersistenceAdapter adapter) {
    return new Readers() {
      @Override
      public Set<ActiveMQDestination> destinations() {
        return adapter.getDestinations();
      }

      @Override
      public MessageStore queue(ActiveMQQueue queue) throws IOException {
        return adapter.createQueueMessageStore(queue);
      }

      @Override
      public TopicMessageStore topic(ActiveMQTopic topic) throws IOException {
        return adapter.createTopicMessageStore(topic);
      }
    };
  }
}

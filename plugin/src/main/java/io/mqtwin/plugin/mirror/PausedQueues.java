package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.internals.LoadedDestinations;
import io.mqtwin.plugin.site.Site;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.Queue;

/**
 * Replicates which queues an operator has paused, so that they stay paused after a failover or a
 * restart.
 */
public final class PausedQueues extends MemoryMirror<Boolean> {
  private final LoadedDestinations loaded;

  PausedQueues(Site site, LoadedDestinations loaded) {
    super(site, Destinations.PAUSED);
    this.loaded = loaded;
  }

  @Override
  Map<String, Boolean> current(Scope scope) {
    return loaded.queues().stream()
        .filter(Queue::isDispatchPaused)
        .map(queue -> Destinations.nameOf(queue.getActiveMQDestination()))
        .filter(scope::covers)
        .collect(Collectors.toMap(name -> name, name -> true));
  }

  @Override
  byte[] encode(Boolean paused) {
    return new byte[0];
  }

  @Override
  void restore(String name, byte[] content) {
    Destination queue = loaded.find(Destinations.parse(name));
    if (queue != null) {
      ((Queue) queue).pauseDispatch();
    }
  }
}

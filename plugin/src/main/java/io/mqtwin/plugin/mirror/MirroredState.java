package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.intercept.SchedulerFirings;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.internals.LoadedDestinations;
import io.mqtwin.plugin.scheduler.SchedulerMirror;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.util.HashSet;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.Timer;
import java.util.TimerTask;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.plugin.SubQueueSelectorCacheBroker;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Coordinates the replication of everything that a broker keeps outside its message store:
 * scheduled messages, policies, and state that exists only in memory. A primary writes that state
 * as internal records in replicated queues, and a site restores it from them when it opens.
 *
 * <p>A change that a client makes is recorded before the client is answered. ActiveMQ has no
 * callback for a change through JMX, so {@link #compare} also runs every second, at each {@code
 * barrier} control request, and before a fence.
 */
public final class MirroredState {
  private static final Logger LOG = LoggerFactory.getLogger(MirroredState.class);
  private static final long COMPARE_PERIOD_MILLIS = 1000;

  public final PolicyMirror policies;
  public final PausedQueues paused;
  public final SchedulerMirror scheduler;

  private final Site site;
  private final Transactions transactions;
  private final SchedulerFirings firings;
  private final WildcardSubscriptions wildcards;
  private final RetainedMessages retained;
  private final CachedSelectors selectors;
  private final List<MemoryMirror<?>> memoryMirrors;
  private final Timer timer = new Timer("mqtwin-mirrors", true);

  /** The replicated destinations; null unless the records are being kept up to date. */
  private volatile Scope scope;

  private boolean openingBegun;

  /** {@code firings} is null if the broker has no scheduler, or one that works in memory only. */
  public MirroredState(
      Site site,
      Broker broker,
      Transactions transactions,
      SchedulerMirror scheduler,
      SchedulerFirings firings)
      throws Refusal {
    this.site = site;
    this.transactions = transactions;
    this.scheduler = scheduler;
    this.firings = firings;
    LoadedDestinations loaded = new LoadedDestinations(broker.getBrokerService());
    policies =
        new PolicyMirror(
            site, new Policies(broker.getBrokerService()), new DestinationOverrides(loaded));
    paused = new PausedQueues(site, loaded);
    wildcards = new WildcardSubscriptions(site, loaded);
    retained = new RetainedMessages(site, loaded);
    Broker cache = broker.getAdaptor(SubQueueSelectorCacheBroker.class);
    selectors =
        cache == null ? null : new CachedSelectors(site, (SubQueueSelectorCacheBroker) cache);
    memoryMirrors =
        Stream.of(paused, wildcards, retained, selectors)
            .filter(Objects::nonNull)
            .collect(Collectors.toList());
  }

  /** Starts the periodic comparison. Call in any role, once the broker's store has started. */
  public void start() throws IOException {
    policies.detectXmlEdit();
    TimerTask compare =
        new TimerTask() {
          @Override
          public void run() {
            compareOrWarn();
          }
        };
    timer.schedule(compare, 0, COMPARE_PERIOD_MILLIS);
  }

  /**
   * Restores what destinations need as they load: policies, scheduled messages and prepared
   * transactions. Call before any destination is loaded; later calls do nothing.
   */
  public synchronized void beforeOpen() throws IOException {
    if (openingBegun) {
      return;
    }
    openingBegun = true;
    policies.beforeOpen();
    if (firings != null) {
      firings.takeOver();
    }
    scheduler.open();
    transactions.load();
  }

  /**
   * Restores the state that lives in destinations, and only then lets scheduled messages fire. Call
   * after the destinations have loaded.
   */
  public synchronized void afterOpen() throws Exception {
    policies.afterOpen();
    for (MemoryMirror<?> each : memoryMirrors) {
      each.restoreAll();
    }
    if (site.recorder().role() == Role.UNASSIGNED) {
      release();
    } else {
      scope = site.recorder().scope();
      compare();
    }
    if (firings != null) {
      firings.start();
    }
  }

  /**
   * Stops scheduled messages from firing. Returns false, and does nothing, if the broker has no
   * scheduler or one that works in memory only.
   */
  public boolean stopFiring() throws Exception {
    if (firings != null) {
      firings.stop();
    }
    return firings != null;
  }

  /**
   * Brings the records up to date for a new scope, and keeps them so. Call before a seed begins, so
   * that the seed includes them.
   */
  public synchronized void follow(Scope newScope) throws IOException {
    scope = newScope;
    policies.reloadRecord();
    memoryMirrors.forEach(MemoryMirror::forgetRecorded);
    compare();
    scheduler.follow(newScope);
  }

  /**
   * Deletes the plugin's reserved queues from the store of an open site that belongs to no group.
   * Queues with unfinished work stay: prepared transactions, reminders, what a slave must drop, and
   * scheduled messages that this broker has no scheduler for, together with the site's state.
   */
  public synchronized void release() throws IOException {
    scope = null;
    scheduler.follow(null);
    Set<String> keptQueues = new HashSet<>();
    for (String queue :
        List.of(Destinations.PREPARED, Destinations.SCHEDULE_REMINDERS, Destinations.SCHEDULERS)) {
      if (site.store.count(queue) > 0) {
        keptQueues.add(queue);
      }
    }
    if (!scheduler.hasScheduler() && site.store.count(Destinations.SCHEDULED) > 0) {
      keptQueues.addAll(Set.of(Destinations.SCHEDULED, Destinations.STATE));
    }
    LOG.debug("mqtwin: deleting the plugin's queues, except for unfinished work in {}", keptQueues);
    for (String name : site.store.destinations()) {
      if (Destinations.isReserved(name) && !keptQueues.contains(name)) {
        site.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
  }

  /**
   * On a serving site, records whatever differs from the records. On a site that has not opened,
   * checks whether it could use the group's policies.
   */
  public synchronized void compare() throws IOException {
    if (!openingBegun) {
      policies.checkAhead();
    } else if (isRecording()) {
      policies.updateRecord();
      for (MemoryMirror<?> each : memoryMirrors) {
        each.updateAllRecords(scope);
      }
    }
  }

  public void subscriptionChanged(String clientId, String name) throws IOException {
    if (isRecording()) {
      wildcards.changed(clientId, name);
    }
  }

  public void consumersChanged(ActiveMQDestination destination) throws IOException {
    Scope current = scope;
    if (selectors != null && current != null && isRecording()) {
      selectors.changed(destination, current);
    }
  }

  public void retainedChanged(ActiveMQDestination topic) throws IOException {
    Scope current = scope;
    if (current != null && isRecording()) {
      retained.changed(topic, current);
    }
  }

  /**
   * Records the last changes and stops. Call before the broker unloads its destinations, or the
   * unloading would be recorded as a change.
   */
  public synchronized void stop() {
    timer.cancel();
    if (scope != null) {
      compareOrWarn();
    }
    scope = null;
  }

  private void compareOrWarn() {
    try {
      compare();
    } catch (IOException | RuntimeException failure) {
      if (!site.isStopping()) {
        LOG.warn("mqtwin: could not record the broker's in-memory state: {}", failure.toString());
      }
    }
  }

  private boolean isRecording() throws IOException {
    return scope != null && site.recorder().role().takesClientWork();
  }
}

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
 * All that a broker holds outside its message store: scheduled messages, policies, and what it has
 * only in memory. A primary keeps notes of it in replicated queues, and a site takes it back from
 * them as it opens.
 *
 * <p>What a client changes is noted before the client is answered. No hook tells of a change
 * through JMX, so everything is also compared each second, at each barrier, and before a fence.
 */
public final class MirroredState {
  private static final Logger LOG = LoggerFactory.getLogger(MirroredState.class);
  private static final long COMPARE_MILLIS = 1000;

  public final PolicyMirror policies;
  public final PausedQueues paused;
  public final SchedulerMirror jobs;

  private final Site site;
  private final Transactions transactions;
  private final SchedulerFirings firings;
  private final WildcardSubscriptions wildcards;
  private final RetainedMessages retained;
  private final CachedSelectors selectors;
  private final List<MemoryMirror<?>> memory;
  private final Timer timer = new Timer("mqtwin-mirrors", true);

  /** Null unless the notes are being kept up to date. */
  private volatile Scope scope;

  private boolean prepared;

  /** {@code firings} is null if the broker stores no scheduled messages. */
  public MirroredState(
      Site site,
      Broker broker,
      Transactions transactions,
      SchedulerMirror jobs,
      SchedulerFirings firings)
      throws Refusal {
    this.site = site;
    this.transactions = transactions;
    this.jobs = jobs;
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
    memory =
        Stream.of(paused, wildcards, retained, selectors)
            .filter(Objects::nonNull)
            .collect(Collectors.toList());
  }

  /** Call once the broker has its store, in any role. */
  public void start() throws IOException {
    policies.noticeEdit();
    TimerTask compare =
        new TimerTask() {
          @Override
          public void run() {
            compareOrWarn();
          }
        };
    timer.schedule(compare, 0, COMPARE_MILLIS);
  }

  /** Call before any destination is loaded. */
  public synchronized void beforeOpen() throws IOException {
    if (prepared) {
      return;
    }
    prepared = true;
    policies.beforeOpen();
    if (firings != null) {
      firings.takeOver();
    }
    jobs.open();
    transactions.load();
  }

  /** Call when the destinations are loaded. Only then do scheduled messages begin to fire. */
  public synchronized void afterOpen() throws Exception {
    policies.afterOpen();
    for (MemoryMirror<?> each : memory) {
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

  /** Returns false if the broker's scheduler keeps its jobs in memory, or it has none. */
  public boolean stopFiring() throws Exception {
    if (firings != null) {
      firings.stop();
    }
    return firings != null;
  }

  /** Brings the notes up to date, and keeps them so. Call before a seed begins. */
  public synchronized void follow(Scope newScope) throws IOException {
    scope = newScope;
    policies.forgetNote();
    memory.forEach(MemoryMirror::forgetNotes);
    compare();
    jobs.follow(newScope);
  }

  /** Leaves nothing of the plugin in the store of an open, unassigned site, but work in doubt. */
  public synchronized void release() throws IOException {
    scope = null;
    jobs.follow(null);
    Set<String> owed = new HashSet<>();
    for (String queue : List.of(Destinations.PREPARED, Destinations.JOB_REMINDERS)) {
      if (site.store.count(queue) > 0) {
        owed.add(queue);
      }
    }
    if (!jobs.hasScheduler() && site.store.count(Destinations.SCHEDULED) > 0) {
      owed.addAll(Set.of(Destinations.SCHEDULED, Destinations.STATE));
    }
    for (String name : site.store.destinations()) {
      if (Destinations.isReserved(name) && !owed.contains(name)) {
        site.change(new Event(Event.Kind.DELETE, name, ""));
      }
    }
  }

  /** On a primary, records what has changed. On a closed site, tries the group's policies. */
  public synchronized void compare() throws IOException {
    if (!prepared) {
      policies.lookAhead();
    } else if (isFollowing()) {
      policies.note();
      for (MemoryMirror<?> each : memory) {
        each.noteAll(scope);
      }
    }
  }

  public void subscriptionChanged(String clientId, String name) throws IOException {
    if (isFollowing()) {
      wildcards.changed(clientId, name);
    }
  }

  public void consumersChanged(ActiveMQDestination destination) throws IOException {
    Scope current = scope;
    if (selectors != null && current != null && isFollowing()) {
      selectors.changed(destination, current);
    }
  }

  public void retainedChanged(ActiveMQDestination topic) throws IOException {
    Scope current = scope;
    if (current != null && isFollowing()) {
      retained.changed(topic, current);
    }
  }

  /** Call before the broker unloads its destinations, which must not count as a change. */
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
        LOG.warn("mqtwin: could not record the broker's memory: {}", failure.toString());
      }
    }
  }

  private boolean isFollowing() throws IOException {
    return scope != null && site.recorder().role().takesClientWork();
  }
}

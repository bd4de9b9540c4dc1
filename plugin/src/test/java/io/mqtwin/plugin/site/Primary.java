package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.BodyCipher;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.KeyFolder;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Events;
import io.mqtwin.plugin.rig.Keys;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.Collectors;

/** The primary of epoch 1, driven on the test's own thread so that a run can be repeated. */
public final class Primary {
  public static final String GROUP = "orders";

  /** The state in which the epoch begins. */
  public static final SiteState FIRST_STATE =
      SiteState.BLANK
          .with(SiteState.ROLE, Role.PRIMARY.word)
          .with(SiteState.GROUP, GROUP)
          .with(SiteState.SITE, "east")
          .with(new Frame.Head(new Position(1, 0), new byte[32], 0));

  public final MemoryStore store;
  public final Recorder recorder;

  /** Starts on a store as a broker does, which finishes a change that a crash interrupted. */
  public Primary(MemoryStore store) throws IOException {
    this(store, Keys.NONE);
  }

  public Primary(MemoryStore store, KeyFolder keys) throws IOException {
    this.store = store;
    recorder = new Recorder(store, new BodyCipher(keys));
  }

  /** Begins the epoch with no seed, so its frames describe only what changes from now on. */
  public static Primary unseeded(MemoryStore store, String scope) throws IOException {
    Primary primary = new Primary(store);
    primary.recorder.beginRole(FIRST_STATE.with(SiteState.SCOPE, scope), false);
    return primary;
  }

  /** Begins the epoch with a seed, of which no page has been copied yet. */
  public static Primary seeding(MemoryStore store, String scope) throws IOException {
    Primary primary = new Primary(store);
    primary.recorder.beginRole(FIRST_STATE.with(SiteState.SCOPE, scope), true);
    return primary;
  }

  /** Makes one step of a {@link Workload}. */
  public void perform(List<Event> step) throws IOException {
    if (Events.isTransactional(step.get(0))) {
      recorder.commit(List.of(step.stream().map(Operation::new).collect(Collectors.toList())));
    } else {
      recorder.change(Events.copy(step.get(0)));
    }
  }

  /** Hands the new frames to Kafka, and tells the outbox that Kafka has them. */
  public void ship(CapturedFrames kafka) throws IOException, InterruptedException {
    kafka.fetchFrom(recorder.outbox());
    recorder.outbox().confirm(kafka.end(), "offset " + kafka.end());
  }

  /** Copies the seed's next page, if there is one. A seed waits for capture, so this ships too. */
  public void seedPage(CapturedFrames kafka) throws IOException, InterruptedException {
    ship(kafka);
    while (recorder.isSeeding() && recorder.outbox().unconfirmedEvents() == 0) {
      LockSupport.parkNanos(Math.min(recorder.runBackgroundWork(), 100_000));
    }
    ship(kafka);
  }

  public void finishSeed(CapturedFrames kafka) throws IOException, InterruptedException {
    do {
      seedPage(kafka);
    } while (recorder.isSeeding());
  }
}

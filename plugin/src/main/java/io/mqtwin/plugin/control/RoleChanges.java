package io.mqtwin.plugin.control;

import io.mqtwin.plugin.apply.RewindPart;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.Promote;
import io.mqtwin.plugin.format.Protocol.Rewind;
import io.mqtwin.plugin.format.Protocol.StandBy;
import io.mqtwin.plugin.format.Protocol.StandDown;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.lease.PromiseRequests;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SafeguardRules;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.Base64;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The changes of role that a site accepts. Each is durable before a client or a reply can show it,
 * and each can be repeated. In doubt a change is refused, which leaves the site's role as it was.
 *
 * <p>A method that returns a boolean returns true if the broker must restart to finish the change.
 */
public final class RoleChanges {
  private static final Logger LOG = LoggerFactory.getLogger(RoleChanges.class);

  private final Site site;
  private final Gate gate;
  private final MirroredState mirrors;
  private final Lease lease;
  private final Promises promises;
  private final PromiseRequests requests;

  public RoleChanges(
      Site site,
      Gate gate,
      MirroredState mirrors,
      Lease lease,
      Promises promises,
      PromiseRequests requests) {
    this.mirrors = mirrors;
    this.site = site;
    this.gate = gate;
    this.lease = lease;
    this.promises = promises;
    this.requests = requests;
  }

  /**
   * Makes the site the primary of an epoch, and returns when it takes clients. The request says
   * where the caller saw the site, so a standby that has moved since is not promoted on a stale
   * plan.
   */
  synchronized boolean promote(Request request) throws Exception {
    long epoch = request.get(Promote.EPOCH);
    Position at = request.get(Promote.AT);
    boolean seeded = request.get(Promote.SEEDED);
    String scope = request.get(Promote.SCOPE);
    SiteState primary = stateInGroup(request.get(Promote.GROUP), Role.PRIMARY);
    Frame.Head anchor = new Frame.Head(new Position(epoch, 0), request.get(Promote.HASH), 0);
    SiteState next =
        FailoverTerms.begin(SafeguardRules.replace(primary, request), request)
            .withIfGiven(
                SiteState.OWED_SEAL,
                request.find(Promote.OWED_SEAL).map(Base64.getEncoder()::encodeToString))
            .withIfGiven(SiteState.UNANNOUNCED, request.find(Promote.UNANNOUNCED))
            .withIfGiven(
                SiteState.LACKS_STANDBY, request.find(Promote.LACKS_STANDBY).filter(on -> on))
            .with(anchor)
            .with(SiteState.BOOKMARK, request.get(Promote.BOOKMARK))
            .with(SiteState.SCOPE, scope);
    Recorder recorder = site.recorder();
    if (!mustBegin(recorder.state(), next, at, seeded)) {
      return openIfVouchedFor(epoch);
    }
    gate.refuseIfUnableToOpen();
    recorder.cipher.requireKey(inheritingKey(recorder.state(), next).text(SafeguardRules.KEY));
    if (recorder.role() == Role.STANDBY) {
      endPromises(epoch, request.find(Promote.OUTWAIT_MILLIS).orElse(0L));
    }
    if (seeded && gate.isServing()) {
      mirrors.follow(new Scope(scope)); // so that the seed has the mirrored state
    }
    site.committer()
        .runAlone(
            () -> {
              SiteState state = recorder.state();
              if (mustBegin(state, next, at, seeded)) {
                // A reseed keeps what is left to do since the site's promotion.
                SiteState kept =
                    next.keeping(state, SiteState.UNANNOUNCED, SiteState.LACKS_STANDBY);
                recorder.beginRole(inheritingSchedules(state, inheritingKey(state, kept)), seeded);
              }
            });
    return open();
  }

  /** A group that has encrypted bodies goes on doing so, even if the caller does not know that. */
  private static SiteState inheritingKey(SiteState state, SiteState next) {
    String used = state.text(state.role == Role.STANDBY ? SiteState.LAST_KEY : SafeguardRules.KEY);
    return next.has(SafeguardRules.KEY) || used.isEmpty()
        ? next
        : next.with(SafeguardRules.KEY, used);
  }

  /**
   * Adds what a former primary knows to its state as a standby: its group's key, and that the next
   * epoch is taken. A failover that has neither Kafka nor the history has no other source for
   * those.
   */
  private static SiteState remembering(SiteState primary, SiteState standby) {
    long next = primary.position(SiteState.POSITION).epoch + 1;
    SiteState known =
        primary.has(SiteState.SEALED) ? standby.with(SiteState.SUCCESSOR_EPOCH, next) : standby;
    return primary.has(SafeguardRules.KEY)
        ? known.with(SiteState.LAST_KEY, primary.text(SafeguardRules.KEY))
        : known;
  }

  /** Makes no more promises, and refuses while the old primary may rely on the last one. */
  private void endPromises(long epoch, long outwaitMillis) throws Refusal {
    promises.learnOf(epoch);
    if (promises.millisSinceLast() < outwaitMillis) {
      throw new Refusal("its last promise to the old primary has not run out");
    }
  }

  /** Stores that an epoch has begun, so that the site never again supports an earlier one. */
  synchronized void withdraw(long epoch) throws IOException {
    if (site.recorder().role().takesClientWork()) {
      throw new Refusal(describe(site.recorder().state()) + ", and makes no promises");
    }
    promises.learnOf(epoch);
    site.updateState(state -> state.with(SiteState.NEWEST_EPOCH, promises.newestEpoch(state)));
  }

  /** Opens the broker to clients. A broker that has been closed can open only by a restart. */
  private boolean open() throws Exception {
    if (gate.hasOpened()) {
      gate.refuseIfUnableToOpen();
    }
    if (!gate.hasClosed()) {
      gate.open();
    }
    return gate.hasClosed();
  }

  /** False if the site already leads the next state's epoch. Refuses if it cannot begin it. */
  private boolean mustBegin(SiteState state, SiteState next, Position at, boolean seeded)
      throws Refusal {
    long own = state.position(SiteState.POSITION).epoch;
    long epoch = next.position(SiteState.POSITION).epoch;
    checkGroup(state, next);
    if (state.role == Role.PRIMARY && own == epoch) {
      return false;
    }
    if (own >= epoch || state.role == Role.FENCED) {
      throw new Refusal(describe(state) + ", and cannot begin epoch " + epoch);
    }
    if (promises.newestEpoch(state) > epoch) {
      throw new Refusal("this site knows of epoch " + promises.newestEpoch(state));
    }
    if (state.role == Role.STANDBY) {
      checkPromotable(state, at);
    } else if (!seeded) {
      throw new Refusal(describe(state) + ", so its next epoch must start with a seed");
    }
    return true;
  }

  private static void checkPromotable(SiteState state, Position at) throws Refusal {
    Position position = state.position(SiteState.POSITION);
    if (state.has(SiteState.BROKEN)) {
      throw new Refusal(state.text(SiteState.BROKEN));
    }
    if (state.isDirty()) {
      throw new Refusal(
          describe(state)
              + ", in the middle of a range that ends at "
              + state.text(SiteState.DIRTY_UNTIL));
    }
    if (!position.isAt(at)) {
      throw new Refusal(describe(state) + ", not at " + at);
    }
  }

  /**
   * Makes the site a standby that waits for a seed. A broker that has opened must restart, as that
   * is the only way to unload its destinations.
   */
  synchronized boolean standBy(Request request) throws Exception {
    // The site may have withdrawn its promises and then lost its store. It must not promise again.
    SiteState next =
        stateInGroup(request.get(StandBy.GROUP), Role.STANDBY)
            .withIfGiven(SiteState.NEWEST_EPOCH, request.find(StandBy.NEWEST_EPOCH));
    Recorder recorder = site.recorder();
    site.committer()
        .runAlone(
            () -> {
              SiteState state = recorder.state();
              checkGroup(state, next);
              if (state.role == Role.PRIMARY) {
                throw new Refusal(describe(state) + "; it must be fenced first");
              }
              if (state.role != Role.STANDBY) {
                recorder.beginRole(next.keeping(state, SiteState.SCOPE), false);
              }
            });
    gate.close();
    return gate.hasOpened();
  }

  /**
   * Makes the site an ordinary broker with the messages that it stores, and returns when it takes
   * clients.
   */
  public synchronized boolean release(boolean force) throws Exception {
    Recorder recorder = site.recorder();
    site.committer()
        .runAlone(
            () -> {
              SiteState state = recorder.state();
              if (state.isDirty() && !force) {
                throw new Refusal(describe(state) + ", in the middle of a range");
              }
              if (state.role != Role.UNASSIGNED) {
                recorder.beginRole(
                    inheritingSchedules(state, SiteState.BLANK.keeping(state, SiteState.SCOPE)),
                    false);
              }
            });
    promises.forgetEpochs();
    if (gate.hasClosed()) {
      return true;
    }
    gate.open();
    mirrors.release();
    return false;
  }

  /** Marks the next state if the site must take over the primary's scheduled messages. */
  private static SiteState inheritingSchedules(SiteState state, SiteState next) {
    // A standby that has never had a seed stores only its own scheduled messages.
    if (state.role == Role.STANDBY && state.position(SiteState.POSITION).epoch > 0) {
      return next.with(SiteState.INHERIT_SCHEDULES, true);
    }
    return next.keeping(state, SiteState.INHERIT_SCHEDULES);
  }

  /** Ends the site's time as primary of an epoch. Its outbox stays, and can still be read. */
  synchronized void fence(long epoch, boolean sealed) throws Exception {
    Recorder recorder = site.recorder();
    checkEpoch(recorder.state(), epoch);
    gate.close(); // first, so that the requests that clients have begun can still commit
    recordMirroredState();
    site.committer()
        .runAlone(
            () -> {
              SiteState state = recorder.state();
              checkEpoch(state, epoch);
              SiteState fenced = state.with(SiteState.ROLE, Role.FENCED.word);
              recorder.save(sealed ? fenced.with(SiteState.SEALED, true) : fenced);
            });
  }

  /**
   * Makes a fenced site a standby at its own position, with no seed. The caller has checked that
   * Kafka has all its commits.
   */
  synchronized boolean standDown(Request request) throws Exception {
    Position at = request.get(StandDown.AT);
    SiteState next =
        stateInGroup(request.get(StandDown.GROUP), Role.STANDBY).with(SiteState.POSITION, at);
    Recorder recorder = site.recorder();
    site.committer()
        .runAlone(
            () -> {
              SiteState state = recorder.state();
              checkGroup(state, next);
              if (state.role == Role.STANDBY) {
                return;
              }
              boolean whole =
                  !state.has(SiteState.BROKEN) && !state.has(SiteState.SEED_AT) && !state.isDirty();
              if (state.role != Role.FENCED
                  || !whole
                  || !state.position(SiteState.POSITION).isAt(at)) {
                throw new Refusal(describe(state) + ", not fenced and whole at " + at);
              }
              SiteState kept = next.keeping(state, SiteState.SCOPE, SiteState.NEWEST_EPOCH);
              recorder.beginRole(remembering(state, kept), false);
            });
    return gate.hasOpened();
  }

  /**
   * Applies one part of a rewind. The last part makes the site a standby at the cut. A broker that
   * has loaded its destinations changes nothing, and must restart first.
   */
  synchronized boolean rewind(Request request) throws Exception {
    RewindPart part = new RewindPart(request);
    SiteState next =
        stateInGroup(request.get(Rewind.GROUP), Role.STANDBY).with(SiteState.POSITION, part.cut);
    Recorder recorder = site.recorder();
    checkGroup(recorder.state(), next);
    if (gate.hasOpened()) {
      part.check(recorder.state());
      return true;
    }
    site.committer()
        .runAlone(
            () -> {
              part.apply(site.store, recorder);
              if (part.isLast) {
                String[] kept = {SiteState.SCOPE, SiteState.NEWEST_EPOCH, SiteState.DIRTY_UNTIL};
                SiteState state = recorder.state();
                recorder.beginRole(remembering(state, next.keeping(state, kept)), false);
              }
            });
    return false;
  }

  /**
   * Opens a primary that has started closed, if its lease has been renewed or an operator has
   * suspended the lease.
   */
  synchronized boolean openIfVouchedFor(long epoch) throws Exception {
    checkEpoch(site.recorder().state(), epoch);
    if (!gate.isServing()) {
      requests.awaitFirstAnswers();
    }
    return site.recorder().role() == Role.PRIMARY && lease.isVouchedFor() && open();
  }

  /** Opens a primary because an operator asserts that no other site was promoted. */
  synchronized boolean openAlone(long epoch) throws Exception {
    checkEpoch(site.recorder().state(), epoch);
    lease.suspend();
    return openIfVouchedFor(epoch);
  }

  private SiteState stateInGroup(String group, Role role) {
    return SiteState.BLANK
        .with(SiteState.ROLE, role.word)
        .with(SiteState.GROUP, group)
        .with(SiteState.SITE, site.name)
        .with(SiteState.XML_POLICIES, mirrors.policies.xmlHash());
  }

  /** A failure is only logged, as nothing may keep a site from being fenced. */
  private void recordMirroredState() {
    try {
      mirrors.compare();
    } catch (IOException | RuntimeException failure) {
      LOG.warn("mqtwin: could not record the broker's memory: {}", failure.toString());
    }
  }

  private static void checkGroup(SiteState state, SiteState next) throws Refusal {
    if (state.has(SiteState.GROUP)
        && !state.text(SiteState.GROUP).equals(next.text(SiteState.GROUP))) {
      throw new Refusal("this site belongs to group '" + state.text(SiteState.GROUP) + "'");
    }
  }

  private static void checkEpoch(SiteState state, long epoch) throws Refusal {
    boolean led = state.role == Role.PRIMARY || state.role == Role.FENCED;
    if (!led || state.position(SiteState.POSITION).epoch != epoch) {
      throw new Refusal(describe(state) + ", not the primary of epoch " + epoch);
    }
  }

  private static String describe(SiteState state) {
    return "this site is " + state.role.word + " at " + state.position(SiteState.POSITION);
  }
}

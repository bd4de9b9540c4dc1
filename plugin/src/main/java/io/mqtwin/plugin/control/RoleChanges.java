package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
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
 * The changes of role that a site accepts. Each is durable before it shows, and can be repeated.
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
   * Makes the site the primary of an epoch, and returns when it takes clients. {@code at} is where
   * the caller saw it, so that a standby which has moved since is not promoted on a stale plan.
   */
  synchronized boolean promote(Request request) throws Exception {
    long epoch = request.number("epoch");
    Position at = request.position("at");
    boolean seeded = request.flag("seeded");
    Frame.Head anchor =
        new Frame.Head(new Position(epoch, 0), Base64.getDecoder().decode(request.text("hash")), 0);
    SiteState next =
        FailoverTerms.begin(SafeguardRules.replace(member(request, Role.PRIMARY), request), request)
            .withIfGiven(SiteState.OWED_SEAL, request)
            .with(anchor)
            .with(SiteState.BOOKMARK, request.text("bookmark"))
            .with(SiteState.SCOPE, request.text("scope"));
    Recorder recorder = site.recorder();
    if (!mustBegin(recorder.state(), next, at, seeded)) {
      return openIfVouchedFor(epoch);
    }
    gate.refuseIfUnableToOpen();
    if (recorder.role() == Role.STANDBY) {
      outlastPromises(epoch, request);
    }
    if (seeded && gate.isServing()) {
      mirrors.follow(new Scope(request.text("scope"))); // so that the seed has their notes
    }
    site.committer()
        .alone(
            () -> {
              SiteState state = recorder.state();
              if (mustBegin(state, next, at, seeded)) {
                recorder.restart(heirTo(state, next), seeded);
              }
            });
    return open();
  }

  /** Makes no more promises, and refuses while the old primary may rely on the last one. */
  private void outlastPromises(long epoch, Request promote) throws Refusal {
    promises.learnOf(epoch);
    long needed = promote.fields.containsKey("outwait_ms") ? promote.number("outwait_ms") : 0;
    if (promises.millisSinceLast() < needed) {
      throw new Refusal("its last promise to the old primary has not run out");
    }
  }

  /** Notes for good that an epoch has begun, so that the site supports no earlier one. */
  synchronized void withdraw(long epoch) throws IOException {
    if (site.recorder().role().takesClientWork()) {
      throw new Refusal(describe(site.recorder().state()) + ", and makes no promises");
    }
    promises.learnOf(epoch);
    site.remember(state -> state.with(SiteState.NEWEST_EPOCH, promises.newestEpoch(state)));
  }

  /** Returns true if the broker has been closed, and must restart first. */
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
   * Makes the site a standby that waits for a seed. Returns true if the broker must restart, which
   * is the only way to unload its destinations.
   */
  synchronized boolean standBy(Request request) throws Exception {
    // It may have refused to promise before it lost its store, and must not promise now.
    SiteState next = member(request, Role.STANDBY).withIfGiven(SiteState.NEWEST_EPOCH, request);
    Recorder recorder = site.recorder();
    site.committer()
        .alone(
            () -> {
              SiteState state = recorder.state();
              checkGroup(state, next);
              if (state.role == Role.PRIMARY) {
                throw new Refusal(describe(state) + "; it must be fenced first");
              }
              if (state.role != Role.STANDBY) {
                recorder.restart(next.keeping(state, SiteState.SCOPE), false);
              }
            });
    gate.close();
    return gate.hasOpened();
  }

  /**
   * Makes the site an ordinary broker with the messages that it has, and returns when it takes
   * clients. Returns true if it must restart first.
   */
  synchronized boolean release(Request request) throws Exception {
    Recorder recorder = site.recorder();
    site.committer()
        .alone(
            () -> {
              SiteState state = recorder.state();
              if (state.isDirty() && !request.flag("force")) {
                throw new Refusal(describe(state) + ", in the middle of a range");
              }
              if (state.role != Role.UNASSIGNED) {
                recorder.restart(
                    heirTo(state, SiteState.BLANK.keeping(state, SiteState.SCOPE)), false);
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

  private static SiteState heirTo(SiteState state, SiteState next) {
    // A standby that has never had a seed holds only what was its own.
    if (state.role == Role.STANDBY && state.position(SiteState.POSITION).epoch > 0) {
      return next.with(SiteState.INHERIT, true);
    }
    return next.keeping(state, SiteState.INHERIT);
  }

  /** Ends the site's time as primary of an epoch. Its outbox stays, and can still be read. */
  synchronized void fence(long epoch, boolean sealed) throws Exception {
    Recorder recorder = site.recorder();
    checkEpoch(recorder.state(), epoch);
    gate.close(); // first, so that what clients have begun ends well
    noteMemory();
    site.committer()
        .alone(
            () -> {
              SiteState state = recorder.state();
              checkEpoch(state, epoch);
              SiteState fenced = state.with(SiteState.ROLE, Role.FENCED.word);
              recorder.save(sealed ? fenced.with(SiteState.SEALED, true) : fenced);
            });
  }

  /**
   * Makes a fenced site a standby where it is: the log has all its commits. Returns true if the
   * broker must restart.
   */
  synchronized boolean standDown(Request request) throws Exception {
    Position at = request.position("at");
    SiteState next = member(request, Role.STANDBY).with(SiteState.POSITION, at);
    Recorder recorder = site.recorder();
    site.committer()
        .alone(
            () -> {
              SiteState state = recorder.state();
              checkGroup(state, next);
              if (state.role == Role.STANDBY) {
                return;
              }
              boolean whole = !state.has(SiteState.BROKEN) && !state.has(SiteState.SEED_AT);
              if (state.role != Role.FENCED
                  || !whole
                  || !state.position(SiteState.POSITION).isAt(at)) {
                throw new Refusal(describe(state) + ", not fenced and whole at " + at);
              }
              recorder.restart(next.keeping(state, SiteState.SCOPE, SiteState.NEWEST_EPOCH), false);
            });
    return gate.hasOpened();
  }

  /**
   * Opens a primary that has started closed, if its lease has been renewed or an operator has
   * suspended it. Returns true if the broker must restart first.
   */
  synchronized boolean openIfVouchedFor(long epoch) throws Exception {
    checkEpoch(site.recorder().state(), epoch);
    if (!gate.isServing()) {
      requests.awaitFirstAnswers();
    }
    return site.recorder().role() == Role.PRIMARY && lease.isVouchedFor() && open();
  }

  /** Opens a primary on an operator's word that no other site was promoted. */
  synchronized boolean openAlone(long epoch) throws Exception {
    checkEpoch(site.recorder().state(), epoch);
    lease.suspend();
    return openIfVouchedFor(epoch);
  }

  private SiteState member(Request request, Role role) throws Refusal {
    return SiteState.BLANK
        .with(SiteState.ROLE, role.word)
        .with(SiteState.GROUP, request.text("group"))
        .with(SiteState.SITE, site.name)
        .with(SiteState.XML_POLICIES, mirrors.policies.ownHash());
  }

  /** Nothing may keep a site from being fenced. */
  private void noteMemory() {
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

package io.mqtwin.plugin.control;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.apply.Applier;
import io.mqtwin.plugin.apply.SegmentPart;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol;
import io.mqtwin.plugin.format.Protocol.Address;
import io.mqtwin.plugin.format.Protocol.Announced;
import io.mqtwin.plugin.format.Protocol.Apply;
import io.mqtwin.plugin.format.Protocol.Barrier;
import io.mqtwin.plugin.format.Protocol.BriefState;
import io.mqtwin.plugin.format.Protocol.Browse;
import io.mqtwin.plugin.format.Protocol.Canary;
import io.mqtwin.plugin.format.Protocol.ChangeTerms;
import io.mqtwin.plugin.format.Protocol.Claim;
import io.mqtwin.plugin.format.Protocol.Depths;
import io.mqtwin.plugin.format.Protocol.Describe;
import io.mqtwin.plugin.format.Protocol.Discard;
import io.mqtwin.plugin.format.Protocol.Fence;
import io.mqtwin.plugin.format.Protocol.Fetch;
import io.mqtwin.plugin.format.Protocol.Greeting;
import io.mqtwin.plugin.format.Protocol.Hello;
import io.mqtwin.plugin.format.Protocol.Introduce;
import io.mqtwin.plugin.format.Protocol.LinkTrial;
import io.mqtwin.plugin.format.Protocol.Merge;
import io.mqtwin.plugin.format.Protocol.MergeProgress;
import io.mqtwin.plugin.format.Protocol.Merged;
import io.mqtwin.plugin.format.Protocol.OpenAlone;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.Pace;
import io.mqtwin.plugin.format.Protocol.Pause;
import io.mqtwin.plugin.format.Protocol.Progress;
import io.mqtwin.plugin.format.Protocol.Promote;
import io.mqtwin.plugin.format.Protocol.Purge;
import io.mqtwin.plugin.format.Protocol.Reach;
import io.mqtwin.plugin.format.Protocol.Rehearse;
import io.mqtwin.plugin.format.Protocol.Release;
import io.mqtwin.plugin.format.Protocol.Renewal;
import io.mqtwin.plugin.format.Protocol.Restore;
import io.mqtwin.plugin.format.Protocol.RestorePiece;
import io.mqtwin.plugin.format.Protocol.Rewind;
import io.mqtwin.plugin.format.Protocol.Scan;
import io.mqtwin.plugin.format.Protocol.StandBy;
import io.mqtwin.plugin.format.Protocol.StandDown;
import io.mqtwin.plugin.format.Protocol.State;
import io.mqtwin.plugin.format.Protocol.TryLogin;
import io.mqtwin.plugin.format.Protocol.Vouch;
import io.mqtwin.plugin.format.Protocol.Watch;
import io.mqtwin.plugin.format.Protocol.Withdraw;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.format.Scope;
import io.mqtwin.plugin.gate.ClientThrottle;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.lease.PromiseRequests;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.merge.Merger;
import io.mqtwin.plugin.merge.Restorer;
import io.mqtwin.plugin.mirror.MirroredState;
import io.mqtwin.plugin.rehearsal.Rehearsals;
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Peer;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SafeguardRules;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.site.StateReport;
import java.io.IOException;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Passes each control request to the class that carries it out, and builds the reply. Most replies
 * carry the site's state as the request left it.
 */
public final class Control {
  private static final Logger LOG = LoggerFactory.getLogger(Control.class);
  private static final long MAX_WAIT_MILLIS = 5000;
  private static final long MAX_FETCH_BYTES = 8 << 20;

  private final Site site;
  private final Gate gate;
  private final Restorer restorer = new Restorer();
  private final MirroredState mirrors;
  private final Inspector inspector;
  private final RoleChanges roles;
  private final SiteMetrics metrics;
  private final ClientThrottle throttle;
  private final Lease lease;
  private final Promises promises;
  private final PromiseRequests requests;
  private final Merger merger;
  private final PeerControl peers;
  private final Watchers watchers;
  private final ChangeRequests changes;
  private final Rehearsals rehearsals;
  private final Browser browser;
  private final HookTurns hooks;

  public Control(
      Site site,
      Gate gate,
      MirroredState mirrors,
      Inspector inspector,
      SiteMetrics metrics,
      ClientThrottle throttle,
      Lease lease,
      Promises promises,
      PromiseRequests requests,
      RoleChanges roles,
      Merger merger,
      PeerControl peers,
      Watchers watchers,
      ChangeRequests changes,
      Rehearsals rehearsals) {
    this.rehearsals = rehearsals;
    this.peers = peers;
    this.watchers = watchers;
    this.changes = changes;
    browser = new Browser(site);
    hooks = new HookTurns(site);
    this.site = site;
    this.gate = gate;
    this.mirrors = mirrors;
    this.inspector = inspector;
    this.metrics = metrics;
    this.throttle = throttle;
    this.lease = lease;
    this.promises = promises;
    this.requests = requests;
    this.roles = roles;
    this.merger = merger;
  }

  /** Answers another site's plugin. */
  Request answerPeer(Request request) throws IOException, InterruptedException {
    checkSite(request);
    return peers.answer(request);
  }

  /** Answers one of mqtwin's jobs or commands. */
  Request answer(Request request) throws Exception {
    if (request.verb.equals(Hello.VERB)) {
      return greet(request);
    }
    checkSite(request);
    metrics.recordContact(request);
    request.find(Renewal.UNSEALED_SINCE).ifPresent(lease::renewFromLog);
    switch (request.verb) {
      case State.VERB:
        rehearsals.rememberXml();
        return fullState();
      case Barrier.VERB:
        mirrors.compare();
        site.committer().settle();
        return done();
      case Fetch.VERB:
        return done(fetch(request));
      case Apply.VERB:
        return apply(request);
      case Depths.VERB:
        return depths(new Scope(request.get(Depths.SCOPE)));
      case Scan.VERB:
        return done(
            List.of(inspector.scan(request.get(Scan.DESTINATION), request.get(Scan.AFTER))));
      case Browse.VERB:
        return browser.browse(request, briefState());
      case Discard.VERB:
        browser.discard(request);
        return done();
      case Rehearse.VERB:
        return rehearsals.answer(request);
      case TryLogin.VERB:
        rehearsals.tryLogin(request);
        return done();
      case Watch.VERB:
        watchers.recordContact(request);
        return fullState();
      case Progress.VERB:
        changes.report(request);
        return done();
      case Pause.VERB:
        watchers.pause(request);
        return done();
      case Claim.VERB:
        return hooks.claim(request);
      case Announced.VERB:
        hooks.markAnnounced(request);
        return done();
      case Describe.VERB:
        mirrors.compare();
        return done(inspector.facts(new Scope(request.get(Describe.SCOPE))));
      case Canary.VERB:
        site.putInternalRecord(Destinations.CANARY, 1, request.get(Canary.TOKEN).getBytes(UTF_8));
        return done();
      case Promote.VERB:
        return doneOrRestarting(roles.promote(request));
      case StandBy.VERB:
        return doneOrRestarting(roles.standBy(request));
      case StandDown.VERB:
        return doneOrRestarting(roles.standDown(request));
      case Rewind.VERB:
        return doneOrRestarting(roles.rewind(request));
      case Release.VERB:
        return doneOrRestarting(roles.release(request.get(Release.FORCE)));
      case Vouch.VERB:
        return doneOrRestarting(roles.openIfVouchedFor(request.get(Vouch.EPOCH)));
      case OpenAlone.VERB:
        return doneOrRestarting(roles.openAlone(request.get(OpenAlone.EPOCH)));
      case Fence.VERB:
        roles.fence(request.get(Fence.EPOCH), request.get(Fence.SEALED));
        return done();
      case Withdraw.VERB:
        roles.withdraw(request.get(Withdraw.EPOCH));
        return done();
      case ChangeTerms.VERB:
        amend(
            request.find(ChangeTerms.EPOCH).orElse(null),
            state -> FailoverTerms.change(SafeguardRules.replace(state, request), request));
        return done();
      case Introduce.VERB:
        amend(request.get(Introduce.EPOCH), state -> FailoverTerms.withPeers(state, request));
        return done();
      case Reach.VERB:
        return reach(request);
      case Pace.VERB:
        throttle.pace(request.get(Pace.PER_SECOND), request.get(Pace.MILLIS));
        return done();
      case Purge.VERB:
        site.purgeOutbox("an operator purged it");
        return done();
      case Restore.VERB:
        Restorer.restore(site, gate, request);
        return done();
      case RestorePiece.VERB:
        restorer.restorePiece(site, gate, request);
        return done();
      case Merge.VERB:
        return merger.take(request).withVerb(Outcome.DONE);
      case Merged.VERB:
        long through = merger.mergedThrough(request.get(Merged.EPOCH));
        return new Fields().put(MergeProgress.THROUGH, through).withVerb(Outcome.DONE);
      default:
        throw new Refusal(
            "this plugin does not know the request '" + request.verb + "'; upgrade it");
    }
  }

  /** Restarts the broker if the reply has announced that. Call once the reply has been sent. */
  void afterReply(Request reply) {
    if (reply.verb.equals(Outcome.RESTARTING)) {
      site.stopBroker(true);
    }
  }

  /** The client decides whether it can speak this version. A greeting never waits for the store. */
  private static Request greet(Request hello) throws Refusal {
    LOG.debug("mqtwin: a client of control protocol {} has connected", hello.get(Hello.PROTOCOL));
    return new Fields()
        .put(Greeting.PROTOCOL, Protocol.VERSION)
        .put(Greeting.PLUGIN_VERSION, Control.class.getPackage().getImplementationVersion())
        .withVerb(Outcome.DONE);
  }

  private void checkSite(Request request) throws Refusal {
    String meant = request.get(Address.SITE);
    if (!meant.equals(site.name)) {
      throw new Refusal("this broker is site '" + site.name + "', not '" + meant + "'");
    }
  }

  /** A change to a primary's state, which may refuse. */
  private interface Amendment {
    SiteState apply(SiteState state) throws Refusal;
  }

  /** Refuses unless the site is the primary of {@code epoch}. Null stands for any epoch. */
  private void amend(Long epoch, Amendment amendment) throws IOException {
    Recorder recorder = site.recorder();
    site.committer()
        .runAlone(
            () -> {
              SiteState state = recorder.state();
              if (epoch != null && epoch.longValue() != recorder.terms().epoch) {
                throw new Refusal("it is not the primary of epoch " + epoch);
              }
              SiteState next = amendment.apply(state);
              if (!next.fields.equals(state.fields)) {
                recorder.amend(next);
              }
            });
  }

  private List<byte[]> fetch(Request request) throws IOException, InterruptedException {
    long epoch = request.get(Fetch.EPOCH);
    Outbox outbox = site.recorder().outbox();
    if (outbox == null || outbox.epoch != epoch) {
      return List.of(); // the state in the reply says why
    }
    outbox.confirm(request.get(Fetch.CONFIRMED), request.get(Fetch.BOOKMARK));
    Optional<Long> termsLogged = request.find(Fetch.TERMS_LOGGED);
    if (termsLogged.isPresent() && site.recorder().role() == Role.PRIMARY) {
      amend(epoch, state -> FailoverTerms.logged(state, termsLogged.get()));
    }
    // Another capture may have confirmed more than this one has seen.
    long after = Math.max(request.get(Fetch.AFTER), outbox.confirmed());
    Optional<Long> gatherMillis = request.find(Fetch.GATHER_MILLIS);
    if (gatherMillis.isPresent()) {
      outbox.gather(after, Math.min(gatherMillis.get(), MAX_WAIT_MILLIS));
    }
    return outbox.fetch(
        after,
        Math.min(request.get(Fetch.MAX_BYTES), MAX_FETCH_BYTES),
        Math.min(request.get(Fetch.WAIT_MILLIS), MAX_WAIT_MILLIS));
  }

  private Request apply(Request request) throws IOException {
    String shortage = metrics.shortageOfDisk();
    if (shortage != null) {
      return Fields.reason(shortage).withVerb(Outcome.FAILED);
    }
    SegmentPart part = new SegmentPart(request);
    AtomicBoolean applied = new AtomicBoolean();
    site.committer().runAlone(() -> applied.set(Applier.apply(site.store, site.recorder(), part)));
    peers.stored.onApplied();
    return briefState().withVerb(applied.get() ? Outcome.DONE : Outcome.STALE);
  }

  /** Counts between two commits, so that the depths are those at the reply's position. */
  private Request depths(Scope scope) throws IOException {
    long scheduled = site.recorder().role() == Role.UNASSIGNED ? mirrors.scheduler.count() : 0;
    AtomicReference<Request> reply = new AtomicReference<>();
    site.committer().runAlone(() -> reply.set(done(List.of(inspector.depths(scope, scheduled)))));
    return reply.get();
  }

  private Request reach(Request request) throws Refusal {
    Peer peer =
        new Peer(request.get(Reach.PEER), request.get(Reach.ADDRESSES), request.get(Reach.TOKEN));
    return new Fields().put(LinkTrial.TROUBLE, requests.tryLink(peer)).withVerb(Outcome.DONE);
  }

  private Request done() throws IOException {
    return done(List.of());
  }

  private Request done(List<byte[]> records) throws IOException {
    return briefState().withVerb(Outcome.DONE, records);
  }

  private Request doneOrRestarting(boolean mustRestart) throws IOException {
    return briefState().withVerb(mustRestart ? Outcome.RESTARTING : Outcome.DONE);
  }

  /** The state, with every figure that {@code status} and a failover need. */
  private Request fullState() throws IOException {
    Fields fields = briefState();
    metrics.describe(fields);
    requests.describe(fields);
    watchers.describe(fields);
    changes.describe(fields);
    return fields.withVerb(Outcome.DONE);
  }

  private Fields briefState() throws IOException {
    return StateReport.of(site.recorder().state())
        .put(BriefState.CLOCK, lease.clock())
        .put(BriefState.SERVING, gate.isServing())
        .put(BriefState.LOADED, gate.hasOpened())
        .put(BriefState.ALONE, lease.isAlone())
        .put(BriefState.PROMISED, requests.areAnswered())
        .put(BriefState.LAST_PROMISE_MILLIS, promises.millisSinceLast())
        .put(BriefState.PROMISED_EPOCH, promises.promisedEpoch());
  }
}

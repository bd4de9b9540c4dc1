package io.mqtwin.plugin.control;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.apply.Applier;
import io.mqtwin.plugin.apply.SegmentPart;
import io.mqtwin.plugin.format.Destinations;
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
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Outbox;
import io.mqtwin.plugin.site.Peer;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SafeguardRules;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

/**
 * Answers control requests. A reply carries the site's state as the request left it, but a merge's.
 */
public final class Control {
  static final String RESTARTING = "restarting";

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
      Merger merger) {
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

  /** The one request that another site's plugin may make. */
  Request answerPeer(Request request) throws IOException {
    checkSite(request);
    if (!request.verb.equals("promise")) {
      throw new Refusal("a peer's token allows only the request 'promise'");
    }
    return promises.answer(request);
  }

  Request answer(Request request) throws Exception {
    checkSite(request);
    metrics.heard(request);
    lease.renewFromLog(request.fields.get("unsealed_since"));
    switch (request.verb) {
      case "state":
        return report();
      case "barrier":
        mirrors.compare();
        site.committer().settle();
        return reply("done", List.of());
      case "fetch":
        return reply("done", fetch(request));
      case "apply":
        String shortage = metrics.shortageOfDisk();
        if (!shortage.isEmpty()) {
          return new Request("failed", Map.of("reason", shortage), List.of());
        }
        return reply(apply(new SegmentPart(request)) ? "done" : "stale", List.of());
      case "depths":
        return depths(new Scope(request.text("scope")));
      case "restore":
        Restorer.restore(site, gate, request.text("queue"), request.records);
        return reply("done", List.of());
      case "restore-piece":
        restorer.restorePiece(site, gate, request);
        return reply("done", List.of());
      case "scan":
        return reply(
            "done", List.of(inspector.scan(request.text("destination"), request.number("after"))));
      case "facts":
        mirrors.compare();
        return reply("done", inspector.facts(new Scope(request.text("scope"))));
      case "canary":
        site.putNote(Destinations.CANARY, 1, request.text("token").getBytes(UTF_8));
        return reply("done", List.of());
      case "release":
        return reply(roles.release(request) ? RESTARTING : "done", List.of());
      case "promote":
        return reply(roles.promote(request) ? RESTARTING : "done", List.of());
      case "stand-down":
        return reply(roles.standDown(request) ? RESTARTING : "done", List.of());
      case "rules":
        amend(
            request,
            state -> FailoverTerms.change(SafeguardRules.replace(state, request), request));
        return reply("done", List.of());
      case "peers":
        amend(request, state -> FailoverTerms.withPeers(state, request));
        return reply("done", List.of());
      case "reach":
        Peer peer =
            new Peer(request.text("peer"), request.text("addresses"), request.text("token"));
        return new Request("done", Map.of("trouble", requests.tryLink(peer)), List.of());
      case "withdraw":
        roles.withdraw(request.number("epoch"));
        return reply("done", List.of());
      case "pace":
        throttle.pace(request.number("per_second"), request.number("millis"));
        return reply("done", List.of());
      case "purge":
        site.purgeOutbox("an operator purged it");
        return reply("done", List.of());
      case "merged":
        String through = Long.toString(merger.through(request.number("epoch")));
        return new Request("done", Map.of("through", through), List.of());
      case "merge":
        return new Request("done", merger.take(request), List.of());
      case "stand-by":
        return reply(roles.standBy(request) ? RESTARTING : "done", List.of());
      case "fence":
        roles.fence(request.number("epoch"), request.flag("sealed"));
        return reply("done", List.of());
      case "vouch":
        return reply(
            roles.openIfVouchedFor(request.number("epoch")) ? RESTARTING : "done", List.of());
      case "open-alone":
        return reply(roles.openAlone(request.number("epoch")) ? RESTARTING : "done", List.of());
      default:
        throw new Refusal(
            "this plugin does not know the request '" + request.verb + "'; upgrade it");
    }
  }

  /** Called when a reply has been sent. */
  void after(Request reply) {
    if (reply.verb.equals(RESTARTING)) {
      site.stopBroker(true);
    }
  }

  private void checkSite(Request request) throws Refusal {
    if (!request.text("site").equals(site.name)) {
      throw new Refusal(
          "this broker is site '" + site.name + "', not '" + request.text("site") + "'");
    }
  }

  /** A change to a primary's state, which may refuse. */
  private interface Amendment {
    SiteState apply(SiteState state) throws Refusal;
  }

  /** If the request names an epoch, the site must still be in it. */
  private void amend(Request request, Amendment amendment) throws IOException {
    Recorder recorder = site.recorder();
    site.committer()
        .alone(
            () -> {
              SiteState state = recorder.state();
              if (request.fields.containsKey("epoch")
                  && request.number("epoch") != recorder.terms().epoch) {
                throw new Refusal("it is not the primary of epoch " + request.number("epoch"));
              }
              SiteState next = amendment.apply(state);
              if (!next.fields.equals(state.fields)) {
                recorder.amend(next);
              }
            });
  }

  private List<byte[]> fetch(Request request) throws IOException, InterruptedException {
    Outbox outbox = site.recorder().outbox();
    if (outbox == null || outbox.epoch != request.number("epoch")) {
      return List.of(); // the state in the reply says why
    }
    outbox.confirm(request.number("confirmed"), request.text("bookmark"));
    if (request.fields.containsKey("terms_logged") && site.recorder().role() == Role.PRIMARY) {
      long version = request.number("terms_logged");
      amend(request, state -> FailoverTerms.logged(state, version));
    }
    // Another capture may have confirmed more than this one has seen.
    long after = Math.max(request.number("after"), outbox.confirmed());
    if (request.fields.containsKey("gather_ms")) {
      outbox.gather(after, Math.min(request.number("gather_ms"), MAX_WAIT_MILLIS));
    }
    return outbox.fetch(
        after,
        Math.min(request.number("max_bytes"), MAX_FETCH_BYTES),
        Math.min(request.number("wait_ms"), MAX_WAIT_MILLIS));
  }

  private boolean apply(SegmentPart part) throws IOException {
    AtomicBoolean applied = new AtomicBoolean();
    site.committer().alone(() -> applied.set(Applier.apply(site.store, site.recorder(), part)));
    return applied.get();
  }

  /** Between two commits, so that the depths are those at the reply's position. */
  private Request depths(Scope scope) throws IOException {
    long jobs = site.recorder().role() == Role.UNASSIGNED ? mirrors.jobs.count() : 0;
    AtomicReference<Request> reply = new AtomicReference<>();
    site.committer().alone(() -> reply.set(reply("done", List.of(inspector.depths(scope, jobs)))));
    return reply.get();
  }

  private Request reply(String outcome, List<byte[]> records) throws IOException {
    return new Request(outcome, fieldsOf(site.recorder().state()), records);
  }

  /** The state, with every figure that `status` and a failover need. */
  private Request report() throws IOException {
    Map<String, String> fields =
        fieldsOf(metrics.withLogMark(metrics.describe(site.recorder().state())));
    requests.describe(fields);
    return new Request("done", fields, List.of());
  }

  private Map<String, String> fieldsOf(SiteState state) throws IOException {
    Map<String, String> fields = new HashMap<>(state.fields);
    fields.keySet().removeIf(FailoverTerms::isSecret);
    fields.put("clock", lease.clock());
    fields.put("serving", Boolean.toString(gate.isServing()));
    fields.put("loaded", Boolean.toString(gate.hasOpened()));
    fields.put("alone", Boolean.toString(lease.isAlone()));
    fields.put("promised", Boolean.toString(requests.areAnswered()));
    fields.put("last_promise_ms", Long.toString(promises.millisSinceLast()));
    fields.put("promised_epoch", Long.toString(promises.promisedEpoch()));
    return fields;
  }
}

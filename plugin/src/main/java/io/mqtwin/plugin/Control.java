package io.mqtwin.plugin;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

/**
 * Answers control requests. A reply carries the site's state as the request left it, but a merge's.
 */
final class Control {
  static final String RESTARTING = "restarting";

  private static final long MAX_WAIT_MILLIS = 5000;
  private static final long MAX_FETCH_BYTES = 8 << 20;

  private final Site site;
  private final Gate gate;
  private final Mirrors mirrors;
  private final Inspector inspector;
  private final Roles roles;
  private final Vitals vitals;
  private final Valve valve;
  private final Lease lease;
  private final Merger merger;

  Control(
      Site site,
      Gate gate,
      Mirrors mirrors,
      Inspector inspector,
      Vitals vitals,
      Valve valve,
      Lease lease,
      Merger merger) {
    this.site = site;
    this.gate = gate;
    this.mirrors = mirrors;
    this.inspector = inspector;
    this.vitals = vitals;
    this.valve = valve;
    this.lease = lease;
    this.merger = merger;
    roles = new Roles(site, gate, mirrors);
  }

  Request answer(Request request) throws Exception {
    if (!request.text("site").equals(site.name)) {
      throw new Refusal(
          "this broker is site '" + site.name + "', not '" + request.text("site") + "'");
    }
    vitals.heard(request.fields.get("job"));
    lease.renew(request.fields.get("unsealed_since"));
    switch (request.verb) {
      case "state":
        return new Request("done", vitals.describe(state()).fields, List.of());
      case "barrier":
        mirrors.notePolicies();
        site.committer().settle();
        return reply("done", List.of());
      case "fetch":
        return reply("done", fetch(request));
      case "apply":
        String shortage = vitals.shortageOfDisk();
        if (!shortage.isEmpty()) {
          return new Request("failed", Map.of("reason", shortage), List.of());
        }
        return reply(apply(new Part(request)) ? "done" : "stale", List.of());
      case "depths":
        return depths(new Scope(request.text("scope")));
      case "restore":
        Restorer.restore(site, gate, request.text("queue"), request.records);
        return reply("done", List.of());
      case "scan":
        return reply(
            "done", List.of(inspector.scan(request.text("destination"), request.number("after"))));
      case "facts":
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
        site.committer().alone(() -> site.recorder().follow(request));
        return reply("done", List.of());
      case "pace":
        valve.pace(request.number("per_second"), request.number("millis"));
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
        roles.fence(request);
        return reply("done", List.of());
      case "vouch":
        return reply(roles.vouch(request) ? RESTARTING : "done", List.of());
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

  private List<byte[]> fetch(Request request) throws IOException, InterruptedException {
    Outbox outbox = site.recorder().outbox();
    if (outbox == null || outbox.epoch != request.number("epoch")) {
      return List.of(); // the state in the reply says why
    }
    outbox.confirm(request.number("confirmed"), request.text("bookmark"));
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

  private boolean apply(Part part) throws IOException {
    AtomicBoolean applied = new AtomicBoolean();
    site.committer().alone(() -> applied.set(Applier.apply(site.store, site.recorder(), part)));
    return applied.get();
  }

  /** Between two commits, so that the depths are those at the reply's position. */
  private Request depths(Scope scope) throws IOException {
    long jobs = site.recorder().role() == Role.UNASSIGNED ? mirrors.scheduledMessages() : 0;
    AtomicReference<Request> reply = new AtomicReference<>();
    site.committer().alone(() -> reply.set(reply("done", List.of(inspector.depths(scope, jobs)))));
    return reply.get();
  }

  private Request reply(String outcome, List<byte[]> records) throws IOException {
    return new Request(outcome, state().fields, records);
  }

  private State state() throws IOException {
    return site.recorder()
        .state()
        .with("clock", lease.clock())
        .with("serving", gate.isServing())
        .with("loaded", gate.hasOpened());
  }
}

package io.mqtwin.plugin;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicReference;

/** Answers control requests. Every reply carries the site's state as the request left it. */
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

  Control(Site site, Gate gate, Mirrors mirrors, Inspector inspector, Vitals vitals) {
    this.vitals = vitals;
    this.mirrors = mirrors;
    this.inspector = inspector;
    this.site = site;
    this.gate = gate;
    roles = new Roles(site, gate, mirrors);
  }

  Request answer(Request request) throws Exception {
    if (!request.text("site").equals(site.name)) {
      throw new Refusal(
          "this broker is site '" + site.name + "', not '" + request.text("site") + "'");
    }
    vitals.heard(request.fields.get("job"));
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
        return reply(apply(new Part(request)) ? "done" : "stale", List.of());
      case "depths":
        return depths(new Scope(request.text("scope")));
      case "restore":
        new Restorer(site, gate).restore(request.text("queue"), request.records);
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
        roles.promote(request);
        return reply("done", List.of());
      case "stand-by":
        return reply(roles.standBy(request) ? RESTARTING : "done", List.of());
      case "fence":
        roles.fence(request);
        return reply("done", List.of());
      case "vouch":
        roles.vouch(request);
        return reply("done", List.of());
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
    return outbox.fetch(
        // Another capture may have confirmed more than this one has seen.
        Math.max(request.number("after"), outbox.confirmed()),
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
        .with("serving", gate.isServing())
        .with("loaded", gate.hasOpened());
  }
}

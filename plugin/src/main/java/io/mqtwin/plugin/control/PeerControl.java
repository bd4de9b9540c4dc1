package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Protocol.AwaitStored;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.Promise;
import io.mqtwin.plugin.format.Protocol.TrialPromise;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.lease.Promises;
import io.mqtwin.plugin.lease.StoredAnswers;
import io.mqtwin.plugin.relay.Relay;
import java.io.IOException;

/** Answers another site's plugin, which may ask for a promise or a position, and nothing else. */
public final class PeerControl {
  final StoredAnswers stored;
  private final Promises promises;
  private final Relay relay;

  public PeerControl(Promises promises, StoredAnswers stored, Relay relay) {
    this.promises = promises;
    this.stored = stored;
    this.relay = relay;
  }

  Request answer(Request request) throws IOException, InterruptedException {
    if (request.verb.equals(AwaitStored.VERB)) {
      return stored.answer(request);
    }
    if (!request.verb.equals(Promise.VERB)) {
      throw new Refusal("a peer's token allows only the requests 'promise' and 'stored'");
    }
    Request reply = promises.answer(request);
    if (reply.verb.equals(Outcome.DONE) && !request.has(TrialPromise.TRIAL)) {
      relay.follow(request);
    }
    return reply;
  }
}

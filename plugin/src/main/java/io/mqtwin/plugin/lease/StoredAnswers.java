package io.mqtwin.plugin.lease;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.AwaitStored;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.StoredAnswer;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.concurrent.TimeUnit;

/** The standby's side of {@link StandbyPositions}. It names only a position that is on disk. */
public final class StoredAnswers {
  private static final long MAX_WAIT_NANOS = TimeUnit.SECONDS.toNanos(1);

  private final Site site;

  public StoredAnswers(Site site) {
    this.site = site;
  }

  /** Call when the standby has applied a part. */
  public synchronized void onApplied() {
    notifyAll();
  }

  public synchronized Request answer(Request request) throws IOException, InterruptedException {
    Position beyond = request.get(AwaitStored.BEYOND);
    String group = request.get(AwaitStored.GROUP);
    long deadlineNanos = System.nanoTime() + MAX_WAIT_NANOS;
    Position stored = promotableAt(group);
    while (!beyond.isBefore(stored) && deadlineNanos - System.nanoTime() > 0) {
      TimeUnit.NANOSECONDS.timedWait(this, deadlineNanos - System.nanoTime());
      stored = promotableAt(group);
    }
    return new Fields().put(StoredAnswer.STORED, stored).withVerb(Outcome.DONE);
  }

  private Position promotableAt(String group) throws IOException {
    SiteState state = site.recorder().state();
    boolean isPromotable =
        state.role == Role.STANDBY
            && state.text(SiteState.GROUP).equals(group)
            && !state.has(SiteState.BROKEN)
            && !state.isDirty();
    return isPromotable ? state.position(SiteState.POSITION) : Position.START;
  }
}

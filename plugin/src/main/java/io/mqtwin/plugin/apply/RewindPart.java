package io.mqtwin.plugin.apply;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.Rewind;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * One request from {@code mqtwin rejoin}, with events that undo an old primary's stranded commits.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>The site stays fenced, with its position and its outbox, so that a later rejoin can find
 *       out again what was stranded.
 *   <li>The first change commits together with {@code dirty_until}. From then on, only a rewind
 *       that allows for a half-changed store may begin.
 *   <li>A part is applied only straight after the part before it. So of two rejoins at once, the
 *       one that began later goes on.
 * </ul>
 */
public final class RewindPart {
  /** The end of the site's epoch in Kafka. */
  public final Position cut;

  public final boolean isLast;

  private final Position at;
  private final Position until;
  private final String token;
  private final long number;
  private final boolean resumes;
  private final List<Event> events = new ArrayList<>();

  public RewindPart(Request request) throws Refusal {
    at = request.get(Rewind.AT);
    cut = request.get(Rewind.CUT);
    until = request.get(Rewind.UNTIL);
    token = request.get(Rewind.TOKEN);
    number = request.get(Rewind.PART);
    isLast = !request.get(Rewind.MORE);
    resumes = request.get(Rewind.RESUMES);
    if (cut.epoch != at.epoch || at.isBefore(cut) || until.epoch <= at.epoch) {
      throw new Refusal("a rewind cannot lead from " + at + " through " + cut + " to " + until);
    }
    for (byte[] record : request.records) {
      for (Event event : Frame.parse(record).events()) {
        if (event.kind == Event.Kind.SEED) {
          throw new Refusal("a rewind cannot begin a seed");
        }
        SegmentPart.checkDestination(event);
        events.add(event);
      }
    }
  }

  /** Refuses unless this part can be applied to a site in that state. */
  public void check(SiteState state) throws Refusal {
    Position position = state.position(SiteState.POSITION);
    boolean whole = !state.has(SiteState.BROKEN) && !state.has(SiteState.SEED_AT);
    if (state.role != Role.FENCED || !whole || !position.isAt(at)) {
      throw new Refusal(
          "this site is "
              + state.role.word
              + " at "
              + position
              + ", not fenced and whole at "
              + at);
    }
    boolean isNext =
        number == 0 ? resumes || !state.isDirty() : state.text(SiteState.REWIND).equals(mark(-1));
    if (!isNext) {
      throw new Refusal("another rejoin is under way; let it end, or run this one again");
    }
  }

  /** Call on the committer thread. */
  public void apply(Store store, Recorder recorder) throws IOException {
    SiteState state = recorder.state();
    check(state);
    Applier.applyInPlace(store, recorder, state.with(SiteState.REWIND, mark(0)), until, events);
  }

  private String mark(int offset) {
    return token + " " + (number + offset);
  }
}

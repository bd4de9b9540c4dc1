package io.mqtwin.plugin.site;

import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.apply.Applier;
import io.mqtwin.plugin.apply.SegmentPart;
import io.mqtwin.plugin.format.BodyCipher;
import io.mqtwin.plugin.format.KeyFolder;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Keys;
import io.mqtwin.plugin.rig.MemoryStore;
import java.io.IOException;
import java.util.List;
import java.util.Map;

/** A standby of the {@link Primary}, driven on the test's own thread. */
public final class Standby {
  public final MemoryStore store;
  public final Recorder recorder;

  /** Starts on a store as a broker does. */
  public Standby(MemoryStore store) throws IOException {
    this(store, Keys.NONE);
  }

  public Standby(MemoryStore store, KeyFolder keys) throws IOException {
    this.store = store;
    recorder = new Recorder(store, new BodyCipher(keys));
  }

  /** Makes a store that of a standby which waits for its first seed. */
  public static Standby joining(MemoryStore store) throws IOException {
    Standby standby = new Standby(store);
    SiteState state =
        SiteState.BLANK
            .with(SiteState.ROLE, Role.STANDBY.word)
            .with(SiteState.GROUP, Primary.GROUP)
            .with(SiteState.SITE, "west");
    standby.recorder.beginRole(state, false);
    return standby;
  }

  /** The part that replay would send: {@code from} to {@code to} of a range that ends later. */
  public static SegmentPart part(Position from, long to, long until, List<byte[]> frames)
      throws IOException {
    Map<String, String> fields =
        Map.of("group", Primary.GROUP, "from", "" + from, "to", "1:" + to, "until", "1:" + until);
    return new SegmentPart(new Request("apply", fields, frames));
  }

  public Position position() {
    return recorder.state().position(SiteState.POSITION);
  }

  public boolean apply(SegmentPart part) throws IOException {
    return Applier.apply(store, recorder, part);
  }

  /** Applies the events from the standby's position to {@code to}, as one part of a range. */
  public void advance(CapturedFrames kafka, long to, long until) throws IOException {
    assertTrue(apply(part(position(), to, until, kafka.covering(position().sequence, to))));
  }
}

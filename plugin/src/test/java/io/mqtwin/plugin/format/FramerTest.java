package io.mqtwin.plugin.format;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.rig.RandomizedTest;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Test;

/** How commits become frames, and how a damaged frame is found out. */
final class FramerTest {
  private static final Frame.Head START = new Frame.Head(new Position(3, 10), new byte[32], 0);

  private final List<Frame> frames = new ArrayList<>();
  private final Framer framer = new Framer(START, "orders", "east", false, frames::add);

  @Test
  void nothingToRecordMakesNoFrame() throws IOException {
    framer.endCommit();

    assertSame(START, framer.finish());
    assertEquals(List.of(), frames);
  }

  @RandomizedTest
  void framesAreChainedAndBoundedAndWholeExactlyWhereACommitEnds(long randomSeed)
      throws IOException {
    Random random = new Random(randomSeed);
    int commits = 30;
    for (int commit = 0; commit < commits; commit++) {
      for (int left = 1 + random.nextInt(3); left > 0; left--) {
        framer.append(add(random.nextInt(random.nextInt(4) == 0 ? 800_000 : 50_000)));
      }
      framer.endCommit();
    }
    Frame.Head end = framer.finish();

    long sequence = START.position.sequence;
    byte[] hash = START.hash;
    for (Frame frame : frames) {
      FrameHeader header = new FrameHeader(frame);
      List<Event> events = Frame.parse(frame.bytes).events();
      assertTrue(frame.bytes.length <= Frame.MAX_BYTES);
      assertArrayEquals(hash, header.previousHash);
      assertEquals(sequence + 1, frame.first);
      for (Event event : events) {
        assertEquals(++sequence, event.sequence);
        assertTrue(header.whole || !event.commitEnd, "a commit ends in a frame that is not whole");
        commits -= event.commitEnd ? 1 : 0;
      }
      assertEquals(sequence, frame.last);
      assertEquals(events.get(events.size() - 1).commitEnd, header.whole);
      hash = frame.head().hash;
    }
    assertEquals(0, commits);
    assertEquals("3:" + sequence, end.position.toString());
  }

  @Test
  void aFramesTimeNeverFallsWhenTheClockIsSetBack() throws IOException {
    Frame.Head future = new Frame.Head(START.position, START.hash, Long.MAX_VALUE);
    Framer afterClockChange = new Framer(future, "orders", "east", false, frames::add);
    afterClockChange.append(add(1));

    assertEquals(Long.MAX_VALUE, afterClockChange.finish().time);
  }

  @Test
  void aFrameThatIsChangedOrCutAtAnyByteIsRefused() throws IOException {
    framer.append(add(10));
    framer.finish();
    byte[] intact = frames.get(0).bytes;

    for (int index = 0; index < intact.length; index++) {
      byte[] changed = intact.clone();
      changed[index] ^= 1;
      byte[] cut = Arrays.copyOf(intact, index);
      assertThrows(Refusal.class, () -> Frame.parse(changed));
      assertThrows(Refusal.class, () -> Frame.parse(cut));
    }
  }

  private static Event add(int bodyBytes) {
    return new Event(Event.Kind.ADD, Workload.ORDERS, "key").with(new byte[bodyBytes]);
  }
}

package io.mqtwin.plugin.format;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Cutting an event that is too big for a frame, and joining it again. */
final class EventPiecesTest {
  private static final int PIECE_BYTES = 192 * 1024;

  private final List<Event> pieces = new ArrayList<>();

  @ParameterizedTest(name = "{0} bytes make {1} pieces")
  @CsvSource({"0, 1", "196608, 1", "196609, 2", "393216, 2", "393217, 3"})
  void aBodyIsCutAtTheLimitAndJoinedAgain(int bodyBytes, int count) throws IOException {
    Event event = add(bodyBytes);
    event.commitEnd = true;

    EventPieces.split(event, pieces::add);

    assertEquals(count, pieces.size());
    for (int index = 0; index < count; index++) {
      assertEquals(index, pieces.get(index).piece);
      assertEquals(count, pieces.get(index).pieces);
      assertEquals(index == count - 1, pieces.get(index).commitEnd);
    }
    assertArrayEquals(event.body, EventPieces.join(pieces).body);
  }

  @Test
  void aLongListOfHoldersIsCutToo() throws IOException {
    Event event = add(10);
    event.holders =
        IntStream.range(0, 50_000).mapToObj(each -> "client:" + each).collect(Collectors.toList());

    EventPieces.split(event, pieces::add);

    assertTrue(pieces.stream().allMatch(piece -> piece.encoded().length < PIECE_BYTES));
    assertEquals(event.holders, EventPieces.join(pieces).holders);
    assertArrayEquals(event.body, EventPieces.join(pieces).body);
  }

  @Test
  void piecesThatDoNotAddUpAreRefused() throws IOException {
    EventPieces.split(add(3 * PIECE_BYTES), pieces::add);
    pieces.remove(1);

    assertThrows(Refusal.class, () -> EventPieces.join(pieces));
  }

  private static Event add(int bodyBytes) {
    byte[] body = new byte[bodyBytes];
    new Random(bodyBytes).nextBytes(body);
    return new Event(Event.Kind.ADD, Workload.PRICES, "key").with(body);
  }
}

package io.mqtwin.plugin.format;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import org.junit.jupiter.api.Test;

/** The order of positions, and their text. */
final class PositionTest {
  @Test
  void positionsAreOrderedByEpochAndThenBySequence() {
    List<String> ascending = List.of("0:0", "1:0", "1:9", "1:10", "1:4294967296", "2:0", "10:0");

    for (int left = 0; left < ascending.size(); left++) {
      Position position = Position.parse(ascending.get(left));
      assertEquals(ascending.get(left), position.toString());
      for (int right = 0; right < ascending.size(); right++) {
        Position other = Position.parse(ascending.get(right));
        assertEquals(left < right, position.isBefore(other), position + " before " + other);
        assertEquals(left == right, position.isAt(other), position + " at " + other);
      }
    }
  }
}

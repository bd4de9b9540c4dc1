package io.mqtwin.plugin.format;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.mqtwin.plugin.rig.Events;
import io.mqtwin.plugin.rig.Workload;
import java.io.IOException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** The plugin's own Avro encoding, against the specification's examples and against bad input. */
final class AvroTest {
  @Test
  void valuesAreWrittenAsInTheSpecification() {
    AvroWriter out = new AvroWriter(0).number(0).number(-1).number(1).number(-64).number(64);
    out.flag(true).text("foo").texts(List.of("a")).texts(List.of());

    assertArrayEquals(
        bytes(0, 1, 2, 0x7f, 0x80, 1, 1, 6, 'f', 'o', 'o', 2, 2, 'a', 0, 0), out.toBytes());
  }

  @ParameterizedTest
  @ValueSource(longs = {Long.MIN_VALUE, Integer.MIN_VALUE, -65, 0, 63, 1L << 35, Long.MAX_VALUE})
  void aNumberIsReadBack(long number) throws Refusal {
    assertEquals(number, new AvroReader(new AvroWriter(1).number(number).toBytes(), 0).number());
  }

  @Test
  void aMapOfAnyTextIsReadBack() throws Refusal {
    Map<String, String> map = Map.of("", "empty key", "größe", "日本 😀", "empty value", "");

    assertEquals(map, new AvroReader(new AvroWriter(1).map(map).toBytes(), 0).map());
  }

  @Test
  void anArrayMayComeInBlocksThatGiveTheirSize() throws Refusal {
    AvroWriter out = new AvroWriter(1).number(-2).number(2).number(7).number(8);
    out.number(1).number(9).number(0);

    assertEquals(List.of(7L, 8L, 9L), new AvroReader(out.toBytes(), 0).array(AvroReader::number));
  }

  @ParameterizedTest
  @ValueSource(longs = {-1, 2, Integer.MAX_VALUE, 1L << 32, Long.MAX_VALUE})
  void aLengthOrACountBeyondTheInputIsRefused(long length) {
    byte[] input = new AvroWriter(1).number(length).flag(false).toBytes();

    assertThrows(Refusal.class, () -> new AvroReader(input, 0).bytes());
    assertThrows(Refusal.class, () -> new AvroReader(input, 0).text());
    assertThrows(Refusal.class, () -> new AvroReader(input, 0).array(AvroReader::text));
  }

  @Test
  void aNumberThatNeverEndsIsRefused() {
    byte[] input = new byte[20];
    Arrays.fill(input, 0, 10, (byte) 0x80);

    assertThrows(Refusal.class, () -> new AvroReader(input, 0).number());
  }

  @Test
  void anEventIsReadBackWholeAndRefusedIfItIsCutAnywhere() throws IOException {
    Event event = Events.prioritized(Workload.PRICES, 1, 9);
    event.holders = Workload.SUBSCRIPTIONS;
    byte[] encoded = event.encoded();

    assertArrayEquals(encoded, Event.decode(encoded).encoded());
    for (int length = 0; length < encoded.length; length++) {
      byte[] cut = Arrays.copyOf(encoded, length);
      assertThrows(Refusal.class, () -> Event.decode(cut));
    }
  }

  private static byte[] bytes(int... values) {
    byte[] bytes = new byte[values.length];
    for (int index = 0; index < values.length; index++) {
      bytes[index] = (byte) values[index];
    }
    return bytes;
  }
}

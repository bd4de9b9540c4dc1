package io.mqtwin.plugin.format;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Reads Avro's binary encoding. A length that reaches past the end of the input is refused. */
public final class AvroReader {
  /** Reads one item of an array. */
  public interface Item<T> {
    T read(AvroReader reader) throws Refusal;
  }

  private final byte[] buffer;
  private int cursor;

  public AvroReader(byte[] buffer, int offset) {
    this.buffer = buffer;
    this.cursor = offset;
  }

  /** Reads an Avro {@code long} or {@code int}: zig-zag encoded, seven bits to a byte. */
  public long number() throws Refusal {
    long value = 0;
    for (int shift = 0; shift < 70; shift += 7) {
      int next = buffer[advance(1)];
      value |= (long) (next & 0x7F) << shift;
      if (next >= 0) {
        return (value >>> 1) ^ -(value & 1);
      }
    }
    throw new Refusal("the data holds a number of more than 64 bits");
  }

  boolean flag() throws Refusal {
    return buffer[advance(1)] != 0;
  }

  public String text() throws Refusal {
    int start = advance(number());
    return start == cursor ? "" : new String(buffer, start, cursor - start, UTF_8);
  }

  public byte[] bytes() throws Refusal {
    int start = advance(number());
    return Arrays.copyOfRange(buffer, start, cursor);
  }

  public <T> List<T> array(Item<T> item) throws Refusal {
    List<T> items = new ArrayList<>();
    for (long count = number(); count != 0; count = number()) {
      if (count < 0) {
        number(); // a negative count is followed by the block's size in bytes
      }
      for (long left = Math.abs(count); left > 0; left--) {
        items.add(item.read(this));
      }
    }
    return items;
  }

  public Map<String, String> map() throws Refusal {
    Map<String, String> values = new LinkedHashMap<>();
    for (Map.Entry<String, String> entry : array(in -> Map.entry(in.text(), in.text()))) {
      values.put(entry.getKey(), entry.getValue());
    }
    return values;
  }

  /** Advances over {@code length} bytes, and returns the index at which they start. */
  private int advance(long length) throws Refusal {
    if (length < 0 || length > buffer.length - cursor) {
      throw new Refusal("the data ends in the middle of a field");
    }
    int start = cursor;
    cursor += (int) length;
    return start;
  }
}

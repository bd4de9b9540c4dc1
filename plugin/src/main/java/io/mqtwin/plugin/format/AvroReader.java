package io.mqtwin.plugin.format;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** Reads Avro's binary encoding. No length in the input is trusted beyond the input's end. */
public final class AvroReader {
  /** Reads one item of an array. */
  public interface Item<T> {
    T read(AvroReader reader) throws Refusal;
  }

  private final byte[] buffer;
  private int at;

  public AvroReader(byte[] buffer, int offset) {
    this.buffer = buffer;
    this.at = offset;
  }

  public long number() throws Refusal {
    long value = 0;
    for (int shift = 0; shift < 70; shift += 7) {
      int next = buffer[take(1)];
      value |= (long) (next & 0x7F) << shift;
      if (next >= 0) {
        return (value >>> 1) ^ -(value & 1);
      }
    }
    throw new Refusal("the data holds a number of more than 64 bits");
  }

  boolean flag() throws Refusal {
    return buffer[take(1)] != 0;
  }

  public String text() throws Refusal {
    int start = take(number());
    return start == at ? "" : new String(buffer, start, at - start, UTF_8);
  }

  public byte[] bytes() throws Refusal {
    int start = take(number());
    return Arrays.copyOfRange(buffer, start, at);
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

  private int take(long length) throws Refusal {
    if (length < 0 || length > buffer.length - at) {
      throw new Refusal("the data ends in the middle of a field");
    }
    int start = at;
    at += (int) length;
    return start;
  }
}

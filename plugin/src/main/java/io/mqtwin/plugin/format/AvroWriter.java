package io.mqtwin.plugin.format;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.List;
import java.util.Map;

/**
 * Writes Avro's binary encoding. The Avro library is not used because the plugin must be one jar
 * that adds nothing to a stock broker's class path.
 */
public final class AvroWriter {
  private byte[] buffer;
  private int size;

  public AvroWriter(int capacityBytes) {
    buffer = new byte[capacityBytes];
  }

  /** Writes an Avro {@code long} or {@code int}: zig-zag encoded, seven bits to a byte. */
  public AvroWriter number(long value) {
    reserve(10);
    long rest = (value << 1) ^ (value >> 63);
    while ((rest & ~0x7FL) != 0) {
      buffer[size++] = (byte) (rest | 0x80);
      rest >>>= 7;
    }
    buffer[size++] = (byte) rest;
    return this;
  }

  public AvroWriter flag(boolean value) {
    reserve(1);
    buffer[size++] = (byte) (value ? 1 : 0);
    return this;
  }

  public AvroWriter text(String value) {
    return bytes(value.getBytes(UTF_8));
  }

  public AvroWriter bytes(byte[] value) {
    return bytes(value, 0, value.length);
  }

  public AvroWriter bytes(byte[] value, int from, int length) {
    return number(length).raw(value, from, length);
  }

  public AvroWriter texts(List<String> values) {
    block(values.size());
    values.forEach(this::text);
    return number(0);
  }

  public AvroWriter map(Map<String, String> values) {
    block(values.size());
    values.forEach((name, value) -> text(name).text(value));
    return number(0);
  }

  /** Opens an array or a map of {@code count} items. The caller ends it with {@code number(0)}. */
  public AvroWriter block(int count) {
    return count == 0 ? this : number(count);
  }

  public AvroWriter append(AvroWriter other) {
    return raw(other.buffer, 0, other.size);
  }

  AvroWriter raw(byte[] value, int from, int length) {
    reserve(length);
    System.arraycopy(value, from, buffer, size, length);
    size += length;
    return this;
  }

  public int size() {
    return size;
  }

  void clear() {
    size = 0;
  }

  public byte[] toBytes() {
    return Arrays.copyOf(buffer, size);
  }

  private void reserve(int moreBytes) {
    if (moreBytes > buffer.length - size) {
      buffer = Arrays.copyOf(buffer, Math.max(size + moreBytes, size + size / 2));
    }
  }
}

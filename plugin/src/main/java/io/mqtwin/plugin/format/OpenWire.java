package io.mqtwin.plugin.format;

import java.io.IOException;
import java.util.Arrays;
import org.apache.activemq.openwire.OpenWireFormat;
import org.apache.activemq.util.ByteSequence;

/**
 * Encodes messages and subscriptions for the store and for Kafka. The OpenWire version is fixed, so
 * that brokers of different releases read each other's events.
 */
public final class OpenWire {
  private static final int VERSION = 12;

  /** A format keeps its last buffer, so a thread drops its format after a larger message. */
  private static final int MAX_KEPT_BYTES = 1 << 20;

  private static final ThreadLocal<OpenWireFormat> FORMAT =
      ThreadLocal.withInitial(() -> new OpenWireFormat(VERSION));

  private OpenWire() {}

  /**
   * True if that version encodes messages and subscriptions as the fixed version does. Version 11,
   * the default of ActiveMQ's stores, does.
   */
  public static boolean isSameAs(int version) {
    return version == 11 || version == VERSION;
  }

  public static byte[] marshal(Object command) throws IOException {
    byte[] bytes = bytesOf(FORMAT.get().marshal(command));
    if (bytes.length > MAX_KEPT_BYTES) {
      FORMAT.remove();
    }
    return bytes;
  }

  public static <T> T unmarshal(byte[] bytes, Class<T> type) throws IOException {
    Object command = FORMAT.get().unmarshal(new ByteSequence(bytes));
    if (bytes.length > MAX_KEPT_BYTES) {
      FORMAT.remove();
    }
    return type.cast(command);
  }

  public static byte[] bytesOf(ByteSequence sequence) {
    if (sequence == null) {
      return new byte[0];
    }
    return Arrays.copyOfRange(sequence.data, sequence.offset, sequence.offset + sequence.length);
  }
}

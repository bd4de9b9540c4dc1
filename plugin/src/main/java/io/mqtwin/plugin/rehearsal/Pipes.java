package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.util.Map;

/** What passes between a standby and its rehearsal: runs of bytes, each after its length. */
public final class Pipes {
  /** Follows the last event of the copy, and the last stage. */
  public static final byte[] END = {};

  private Pipes() {}

  public static void write(DataOutputStream out, byte[] bytes) throws IOException {
    out.writeInt(bytes.length);
    out.write(bytes);
  }

  public static byte[] read(DataInputStream in) throws IOException {
    byte[] bytes = new byte[in.readInt()];
    in.readFully(bytes);
    return bytes;
  }

  public static byte[] encode(Map<String, String> map) {
    return new AvroWriter(256).map(map).toBytes();
  }

  public static Map<String, String> readMap(DataInputStream in) throws IOException {
    return new AvroReader(read(in), 0).map();
  }
}

package io.mqtwin.plugin.format;

import java.util.HashMap;
import java.util.Map;
import java.util.zip.Deflater;

/**
 * Deflates bodies, one at a time. Not for use by two threads at once.
 *
 * <p>Deflating what is compressed or encrypted already takes ten times as long as encrypting it,
 * and gains nothing. So after such a body, a destination's next bodies are only wrapped.
 */
final class Compressor {
  private static final int SKIPPED_BODIES = 63;
  private static final int MAX_DESTINATIONS = 10_000;

  private final Deflater deflating = new Deflater(Deflater.BEST_SPEED, true);
  private final Deflater wrapping = new Deflater(Deflater.NO_COMPRESSION, true);
  private final byte[] chunk = new byte[16 << 10];

  /** How many more bodies of each destination are not to be deflated. */
  private final Map<String, Integer> skipping = new HashMap<>();

  /** A raw deflate stream of the prefix and the body. */
  byte[] compress(String destination, byte[] prefix, byte[] body) {
    if (skipping.computeIfPresent(destination, (name, left) -> left > 0 ? left - 1 : null)
        != null) {
      return deflate(wrapping, prefix, body);
    }
    byte[] compressed = deflate(deflating, prefix, body);
    if (compressed.length > body.length - body.length / 8) {
      if (skipping.size() == MAX_DESTINATIONS) {
        skipping.clear();
      }
      skipping.put(destination, SKIPPED_BODIES);
    }
    return compressed;
  }

  private byte[] deflate(Deflater deflater, byte[] prefix, byte[] body) {
    AvroWriter out = new AvroWriter(Math.min(prefix.length + body.length + 16, chunk.length));
    deflater.reset();
    deflater.setInput(prefix);
    while (!deflater.needsInput()) {
      out.raw(chunk, 0, deflater.deflate(chunk));
    }
    deflater.setInput(body);
    deflater.finish();
    while (!deflater.finished()) {
      out.raw(chunk, 0, deflater.deflate(chunk));
    }
    return out.toBytes();
  }
}

package io.mqtwin.plugin.format;

import java.io.IOException;

/** The fields of a frame that only the Python jobs read, decoded as docs/internals.md says. */
public final class FrameHeader {
  private static final int PAYLOAD_AT = 37;

  /** True if the frame ends where a standby could be promoted. */
  public final boolean whole;

  public final byte[] previousHash;

  public FrameHeader(Frame frame) throws IOException {
    AvroReader in = new AvroReader(frame.bytes, PAYLOAD_AT);
    in.text(); // kind
    in.text(); // group
    in.text(); // site
    in.number(); // epoch
    in.number(); // first
    in.number(); // last
    whole = in.flag();
    in.number(); // time
    previousHash = in.bytes();
  }
}

package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;

/**
 * Writes the frames of one batch into the outbox: as {@link Outlines} while the stored state allows
 * that and they fit, and otherwise as records. Records stay in the order of their sequences.
 */
final class OutboxBatch implements Framer.Sink {
  /** An outline holds encrypted bodies whole, as text. Above this size a record costs less. */
  private static final int MAX_ENCRYPTED_FRAME_BYTES = 16 << 10;

  private final int maxFrameBytes;
  private final Outbox outbox;
  private final Store.Batch batch;
  private final List<Frame> outlined = new ArrayList<>();
  private long outlinedBytes;
  private boolean isOutlining;
  private boolean hasEndedOutlines;

  OutboxBatch(Outbox outbox, Store.Batch batch, SiteState stored) {
    this.outbox = outbox;
    this.batch = batch;
    maxFrameBytes = stored.has(SafeguardRules.KEY) ? MAX_ENCRYPTED_FRAME_BYTES : Integer.MAX_VALUE;
    isOutlining = stored.allowsOutlines();
    outbox.outlines.forgetUpTo(outbox.confirmed());
  }

  @Override
  public void accept(Frame frame) throws IOException {
    outbox.cache(frame);
    if (isOutlining) {
      outlinedBytes += frame.bytes.length;
      boolean fits = outbox.outlines.bytes() + outlinedBytes <= Outlines.MAX_BYTES;
      if (fits && frame.bytes.length <= maxFrameBytes && batch.outline(frame, Destinations.STATE)) {
        outlined.add(frame);
        return;
      }
      isOutlining = false;
      hasEndedOutlines = true;
      outbox.store(batch, outbox.outlines.after(outbox.confirmed()));
      outbox.store(batch, outlined);
      outlined.clear();
    }
    outbox.store(batch, List.of(frame));
  }

  /** True if the batch has stored the outlined frames as records, so must store the state too. */
  boolean hasEndedOutlines() {
    return hasEndedOutlines;
  }

  /** Makes the frames up to {@code head} available to capture. Call after the commit. */
  void publish(Frame.Head head) {
    outbox.outlines.add(outlined);
    outbox.publish(head);
  }
}

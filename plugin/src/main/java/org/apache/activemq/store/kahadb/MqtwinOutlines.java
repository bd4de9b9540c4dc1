package org.apache.activemq.store.kahadb;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Framer;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.protobuf.Buffer;
import org.apache.activemq.store.kahadb.data.KahaAddMessageCommand;
import org.apache.activemq.store.kahadb.data.KahaCommitCommand;
import org.apache.activemq.store.kahadb.data.KahaRollbackCommand;
import org.apache.activemq.store.kahadb.data.KahaTraceCommand;
import org.apache.activemq.store.kahadb.data.KahaTransactionInfo;
import org.apache.activemq.store.kahadb.disk.journal.Location;

/**
 * Writes a frame's outline into the journal, and makes the frame again from it after a crash.
 *
 * <p>An outline is the frame without the bodies that its transaction has just written, and with
 * their places in the journal. It is a trace command, which KahaDB neither indexes nor acts on, and
 * it counts only if the transaction's commit follows. No index entry keeps its journal file, so an
 * outline and its bodies must lie in the file of an anchor: a message that stays in the store.
 */
final class MqtwinOutlines {
  private static final String PREFIX = "mqtwin outline ";

  private MqtwinOutlines() {}

  /** A location as one number, which is never 0. */
  static long placeOf(Location location) {
    return (long) location.getDataFileId() << Integer.SIZE | location.getOffset();
  }

  private static Location locationOf(long place) {
    return new Location((int) (place >>> Integer.SIZE), (int) place);
  }

  /** False if the frame could not be made again from the anchor's file. */
  static boolean write(
      KahaDBStore store, KahaTransactionInfo transaction, Frame frame, Location anchor)
      throws IOException {
    AvroWriter out = new AvroWriter(256).text(MqtwinJournal.idOf(transaction));
    out.number(frame.bodies.size());
    int copied = 0;
    for (Frame.Body body : frame.bodies) {
      if (locationOf(body.storedAt).getDataFileId() != anchor.getDataFileId()) {
        return false;
      }
      out.bytes(frame.bytes, copied, body.start - copied);
      out.number(body.storedAt).number(body.skipped).number(body.length);
      copied = body.start + body.length;
    }
    out.bytes(frame.bytes, copied, frame.bytes.length - copied);
    String text = PREFIX + new String(out.toBytes(), ISO_8859_1);
    Location written = store.store(new KahaTraceCommand().setMessage(text));
    return written.getDataFileId() == anchor.getDataFileId();
  }

  /** Gives the frames of the committed outlines after the anchor in its file, oldest first. */
  static void readAfter(KahaDBStore store, Location anchor, Framer.Sink sink) throws IOException {
    // The search ends first, because the sink may write to the journal.
    for (AvroReader outline : committedAfter(store, anchor)) {
      sink.accept(fillIn(store, outline));
    }
  }

  private static List<AvroReader> committedAfter(KahaDBStore store, Location anchor)
      throws IOException {
    List<AvroReader> committed = new ArrayList<>();
    Map<String, List<AvroReader>> undecided = new HashMap<>();
    for (Location at = anchor; at != null; at = store.getJournal().getNextLocation(at)) {
      boolean isAnchored = at.getDataFileId() == anchor.getDataFileId();
      if (!isAnchored && undecided.isEmpty()) {
        break;
      }
      JournalCommand<?> command = store.load(at);
      if (command instanceof KahaTraceCommand && isAnchored) {
        String text = ((KahaTraceCommand) command).getMessage();
        if (text.startsWith(PREFIX)) {
          AvroReader outline = new AvroReader(text.getBytes(ISO_8859_1), PREFIX.length());
          undecided.computeIfAbsent(outline.text(), id -> new ArrayList<>()).add(outline);
        }
      } else if (command instanceof KahaRollbackCommand) {
        undecided.remove(MqtwinJournal.idOf(((KahaRollbackCommand) command).getTransactionInfo()));
      } else if (command instanceof KahaCommitCommand) {
        String id = MqtwinJournal.idOf(((KahaCommitCommand) command).getTransactionInfo());
        committed.addAll(undecided.getOrDefault(id, List.of()));
        undecided.remove(id);
      }
    }
    return committed;
  }

  private static Frame fillIn(KahaDBStore store, AvroReader outline) throws IOException {
    ByteArrayOutputStream frame = new ByteArrayOutputStream();
    for (long bodies = outline.number(); bodies > 0; bodies--) {
      frame.writeBytes(outline.bytes());
      JournalCommand<?> add = store.load(locationOf(outline.number()));
      Buffer body = ((KahaAddMessageCommand) add).getMessage();
      frame.write(body.data, body.offset + (int) outline.number(), (int) outline.number());
    }
    frame.writeBytes(outline.bytes());
    return Frame.parse(frame.toByteArray());
  }
}

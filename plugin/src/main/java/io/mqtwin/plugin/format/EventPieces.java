package io.mqtwin.plugin.format;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * Splits an event that is too large for one frame into pieces, and joins the pieces again. Both the
 * body and the list of subscriptions are spread over the pieces.
 */
public final class EventPieces {
  // With a destination and a key of 64 KiB each, which is OpenWire's limit, a piece fits a frame.
  static final int MAX_BODY_BYTES = 192 * 1024;
  private static final int MAX_HOLDER_CHARS = 16 * 1024;

  /** Receives the pieces one at a time, so that a large body is never copied whole. */
  interface Sink {
    void accept(Event piece) throws IOException;
  }

  private EventPieces() {}

  static void split(Event event, Sink sink) throws IOException {
    List<List<String>> holders = groupHolders(event.holders);
    int length = event.body.length;
    int count = Math.max(holders.size(), (length - 1) / MAX_BODY_BYTES + 1);
    if (count == 1) {
      sink.accept(event);
      return;
    }
    for (int index = 0; index < count; index++) {
      Event piece = event.copy();
      int from = (int) Math.min(length, (long) index * MAX_BODY_BYTES);
      piece.body =
          Arrays.copyOfRange(event.body, from, from + Math.min(length - from, MAX_BODY_BYTES));
      piece.holders = index < holders.size() ? holders.get(index) : List.of();
      piece.piece = index;
      piece.pieces = count;
      piece.commitEnd = event.commitEnd && index == count - 1;
      sink.accept(piece);
    }
  }

  /** Rebuilds an event from all of its pieces, in order. It has the last piece's sequence. */
  public static Event join(List<Event> pieces) throws Refusal {
    Event whole = pieces.get(pieces.size() - 1).copy();
    if (pieces.stream().mapToLong(piece -> piece.body.length).sum() != whole.size) {
      throw new Refusal("the pieces of message " + whole.key + " do not add up to its size");
    }
    whole.body = new byte[(int) whole.size];
    whole.holders = new ArrayList<>();
    int filledBytes = 0;
    for (Event piece : pieces) {
      System.arraycopy(piece.body, 0, whole.body, filledBytes, piece.body.length);
      filledBytes += piece.body.length;
      whole.holders.addAll(piece.holders);
    }
    return whole;
  }

  private static List<List<String>> groupHolders(List<String> holders) {
    List<List<String>> groups = new ArrayList<>();
    int start = 0;
    int chars = 0;
    for (int index = 0; index < holders.size(); index++) {
      chars += holders.get(index).length() + 1;
      if (chars > MAX_HOLDER_CHARS && index > start) {
        groups.add(holders.subList(start, index));
        start = index;
        chars = holders.get(index).length() + 1;
      }
    }
    groups.add(holders.subList(start, holders.size()));
    return groups;
  }
}

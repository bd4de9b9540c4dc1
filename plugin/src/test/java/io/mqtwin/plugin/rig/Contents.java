package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.TreeSet;
import java.util.stream.Collectors;
import java.util.zip.CRC32;

/** Describes what clients would find in a store, so that two stores can be compared. */
public final class Contents {
  private Contents() {}

  /** One line for each destination, subscription and message, without the internal records. */
  public static List<String> of(Store store) throws IOException {
    List<String> lines = new ArrayList<>();
    for (String destination : store.destinations()) {
      if (Destinations.isReserved(destination)) {
        continue;
      }
      lines.add(destination);
      for (Event subscribe : store.subscriptions(destination)) {
        lines.add(destination + " " + subscribe.subscription + " " + checksum(subscribe.body));
      }
      for (Store.Pending message : store.page(destination, -1, Integer.MAX_VALUE)) {
        Event add = store.read(destination, message.key);
        String holders = new TreeSet<>(message.holders).toString();
        String priority = add.prioritized ? "priority " + add.priority : "unprioritized";
        lines.add(String.join(" ", destination, add.key, checksum(add.body), priority, holders));
      }
    }
    return lines;
  }

  /** The keys of a destination's messages, oldest first. */
  public static List<String> keys(Store store, String destination) throws IOException {
    return keys(store.page(destination, -1, Integer.MAX_VALUE));
  }

  public static List<String> keys(List<Store.Pending> page) {
    return page.stream().map(message -> message.key).collect(Collectors.toList());
  }

  private static String checksum(byte[] body) {
    CRC32 crc = new CRC32();
    crc.update(body);
    return Long.toHexString(crc.getValue());
  }
}

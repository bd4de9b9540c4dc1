package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.io.InputStream;
import java.util.Arrays;
import org.apache.activemq.broker.BrokerContext;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.spring.Utils;
import org.springframework.core.io.Resource;

/**
 * The XML that a broker was started from. A promotion uses it as it was then, and a rehearsal as it
 * is now, so a rehearsal proves nothing once the two differ.
 */
final class BrokerXmlFile {
  private static final long START_MILLIS = 120_000;

  private final BrokerService service;
  final long loadedAtMillis;
  private volatile byte[] hashAsLoaded;

  BrokerXmlFile(BrokerService service, long loadedAtMillis) {
    this.service = service;
    this.loadedAtMillis = loadedAtMillis;
  }

  /**
   * Keeps the file's hash, unless it has been written since the broker read it. Call often: a
   * broker learns the name of its file only some time after its start.
   */
  void remember() {
    if (hashAsLoaded == null && service.getBrokerContext() != null) {
      hashAsLoaded = hashIfWrittenBy(loadedAtMillis);
    }
  }

  /** A broker learns its file's name when all beans have started, which takes a console a while. */
  String awaitLocation() throws Refusal, InterruptedException {
    while (service.getBrokerContext() == null
        && System.currentTimeMillis() - loadedAtMillis < START_MILLIS) {
      Thread.sleep(100);
    }
    return location();
  }

  private String location() throws Refusal {
    BrokerContext context = service.getBrokerContext();
    if (context == null || context.getConfigurationUrl() == null) {
      throw new Refusal("this broker was not started from an XML file; use `mqtwin drill`");
    }
    return context.getConfigurationUrl();
  }

  String checkUnchanged() throws Refusal {
    remember();
    if (hashAsLoaded == null || !Arrays.equals(hashAsLoaded, hashIfWrittenBy(Long.MAX_VALUE))) {
      throw new Refusal(location() + Rehearsal.HAS_CHANGED);
    }
    return "the standby runs with the XML that was rehearsed";
  }

  /** Null if the file is newer, or cannot be read. */
  private byte[] hashIfWrittenBy(long millis) {
    try {
      Resource file = Utils.resourceFromString(location());
      try (InputStream in = file.getInputStream()) {
        byte[] hash = Frame.sha256(in.readAllBytes(), 0);
        return file.lastModified() <= millis ? hash : null;
      }
    } catch (IOException unreadable) {
      return null;
    }
  }
}

package io.mqtwin.plugin;

import io.mqtwin.plugin.format.Refusal;

/** Refuses the versions of ActiveMQ on which mqtwin's guarantees are known not to hold. */
final class SupportedVersions {
  private static final String TOO_OLD = "(5\\.(\\d|1[0-7]|18\\.[0-6])|6\\.(0|1\\.[0-3]))\\b.*";

  private SupportedVersions() {}

  /**
   * Accepts a null {@code version}, which a repackaged broker reports. Versions that are merely
   * untested pass too; {@code mqtwin check} warns of them.
   */
  static void check(String version) throws Refusal {
    if (version != null && version.matches(TOO_OLD)) {
      throw new Refusal(
          "mqtwin does not support ActiveMQ "
              + version
              + ", which can deliver a durable subscription's messages again after their ack;"
              + " upgrade to 5.19, or to 6.1.4 or later");
    }
  }
}

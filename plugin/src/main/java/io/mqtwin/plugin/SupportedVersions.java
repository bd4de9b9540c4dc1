package io.mqtwin.plugin;

import io.mqtwin.plugin.format.Refusal;

/** The versions of ActiveMQ on which the promises are known not to hold. */
final class SupportedVersions {
  private static final String TOO_OLD = "(5\\.(\\d|1[0-7]|18\\.[0-6])|6\\.(0|1\\.[0-3]))\\b.*";

  private SupportedVersions() {}

  /** {@code version} is null in a repackaged broker. `mqtwin check` warns of untested ones. */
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

package io.mqtwin.plugin.format;

import java.io.EOFException;
import java.net.UnknownHostException;

/** Turns an exception into a short phrase for an operator to read. */
public final class FailureText {
  private FailureText() {}

  public static String describe(Throwable failure) {
    if (failure instanceof EOFException) {
      return "it closed the connection";
    }
    if (failure instanceof UnknownHostException) {
      return "unknown host " + failure.getMessage();
    }
    boolean hasUsefulMessage = failure instanceof Exception && failure.getMessage() != null;
    return hasUsefulMessage ? failure.getMessage() : failure.toString();
  }
}

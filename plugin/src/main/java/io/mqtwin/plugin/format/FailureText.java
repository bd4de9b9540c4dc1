package io.mqtwin.plugin.format;

import java.io.EOFException;
import java.net.UnknownHostException;

/** A failure, in words for an operator. */
public final class FailureText {
  private FailureText() {}

  public static String describe(Throwable failure) {
    if (failure instanceof EOFException) {
      return "it closed the connection";
    }
    if (failure instanceof UnknownHostException) {
      return "unknown host " + failure.getMessage();
    }
    boolean explains = failure instanceof Exception && failure.getMessage() != null;
    return explains ? failure.getMessage() : failure.toString();
  }
}

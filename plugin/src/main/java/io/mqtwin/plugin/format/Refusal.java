package io.mqtwin.plugin.format;

import java.io.IOException;

/** The site will not do what was asked, and has changed nothing. The message says why. */
public final class Refusal extends IOException {
  private static final long serialVersionUID = 1L;

  public Refusal(String reason) {
    super(reason);
  }
}

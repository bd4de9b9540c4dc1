package io.mqtwin.plugin.format;

import java.io.IOException;

/**
 * The site declines a request or a setting, and has changed nothing. The message says why.
 *
 * <p>On the committer thread a refusal fails only its own work, whereas any other exception
 * restarts the broker.
 */
public final class Refusal extends IOException {
  private static final long serialVersionUID = 1L;

  public Refusal(String reason) {
    super(reason);
  }
}

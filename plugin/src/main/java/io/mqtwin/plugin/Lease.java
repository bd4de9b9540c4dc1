package io.mqtwin.plugin;

import java.io.IOException;
import java.util.UUID;
import java.util.concurrent.TimeUnit;

/**
 * A primary's right to confirm clients' work, in an epoch that has a lease.
 *
 * <p>Each reply carries a reading of this broker's own clock. Whoever then reads the log to its end
 * and finds no seal hands the reading back, and the lease runs from it. So it ends at most its
 * length after a seal, however late a renewal arrives, and no two clocks are compared.
 */
final class Lease {
  private final String run = UUID.randomUUID() + "@";
  private final Site site;
  private final long origin = System.nanoTime();
  private volatile long renewedAt = -1;

  Lease(Site site) {
    this.site = site;
  }

  String clock() {
    return run + now();
  }

  /** A reading from before the broker's last start is ignored. */
  synchronized void renew(String reading) {
    if (reading != null && reading.startsWith(run)) {
      long at = Math.min(Long.parseLong(reading.substring(run.length())), now());
      renewedAt = Math.max(renewedAt, at);
    }
  }

  /** 0 if the epoch has no lease. */
  long nanos() throws IOException {
    return TimeUnit.MILLISECONDS.toNanos(site.recorder().leaseMillis());
  }

  boolean hasLapsed() throws IOException {
    long length = nanos();
    return length > 0 && (renewedAt < 0 || now() - renewedAt > length);
  }

  private long now() {
    return System.nanoTime() - origin;
  }
}

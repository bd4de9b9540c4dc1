/**
 * The relay: a site that is closed to clients listens on its client ports, and copies each
 * connection's bytes to and from the primary. It decodes nothing, so every protocol works, TLS
 * included, and the primary alone does the broker's work.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code lease}.
 */
package io.mqtwin.plugin.relay;

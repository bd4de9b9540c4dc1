/**
 * Decides what clients may do. Keeps a site closed unless its role lets it serve, refuses what is
 * too big to replicate, and slows or holds clients' requests when a safeguard or a lapsed lease
 * requires that.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code mirror}.
 */
package io.mqtwin.plugin.gate;

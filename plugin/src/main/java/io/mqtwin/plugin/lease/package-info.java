/**
 * Protection against split brain: a primary's lease, and the promises by which the other members
 * renew the lease without Kafka. The same link tells a primary how far its standbys have come.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code site}.
 */
package io.mqtwin.plugin.lease;

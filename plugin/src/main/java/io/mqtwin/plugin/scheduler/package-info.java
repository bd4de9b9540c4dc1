/**
 * Keeps each scheduled message as an internal record in the message store, where it can share a
 * commit with other messages, and keeps the store of ActiveMQ's scheduler equal to those records.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code apply}.
 */
package io.mqtwin.plugin.scheduler;

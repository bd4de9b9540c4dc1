/**
 * Replicates what ActiveMQ keeps outside its message store: destination policies, settings made
 * through JMX, paused queues, retained messages, cached selectors and durable subscriptions to
 * wildcards.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code bridge}.
 */
package io.mqtwin.plugin.mirror;

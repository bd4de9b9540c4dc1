/**
 * Stands between the broker and its store, and turns every write into events: sends,
 * acknowledgements, subscriptions, transactions and the scheduler's firings. An event's path starts
 * here. Sends to synchronous destinations also wait for Kafka here.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code scheduler}.
 */
package io.mqtwin.plugin.intercept;

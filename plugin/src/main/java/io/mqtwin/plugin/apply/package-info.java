/**
 * The standby's side of replication: applies the events that replay sends to the store, in one
 * transaction with the standby's new position.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code relay}.
 */
package io.mqtwin.plugin.apply;

/**
 * What the plugin stores and sends, and its encodings: events, the frames that carry them through
 * Kafka, control requests, positions, and the names of destinations. The failure types that every
 * package throws are here too.
 *
 * <p>This package imports no other package of the plugin.
 */
package io.mqtwin.plugin.format;

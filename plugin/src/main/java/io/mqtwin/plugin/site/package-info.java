/**
 * One site's durable state and the one thread that writes to its store. On a primary, that thread
 * commits each change together with its events, which stay in the outbox until Kafka has them.
 * Seeds are made here too.
 *
 * <p>This package may import only {@code format}, {@code internals} and {@code store}.
 */
package io.mqtwin.plugin.site;

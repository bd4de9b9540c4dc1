/**
 * The interfaces to a broker's message store and scheduler store, and what is built on those
 * interfaces alone: several journals as one store, and the plugin's internal records. The
 * implementations for KahaDB are the {@code Mqtwin*} classes in KahaDB's own packages, and that for
 * databases is in {@code jdbc}.
 *
 * <p>This package may import only {@code format} and {@code internals}.
 */
package io.mqtwin.plugin.store;

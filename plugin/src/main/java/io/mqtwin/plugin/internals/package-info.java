/**
 * Access to what ActiveMQ does not offer plugins: its private fields and methods, by reflection,
 * and the destinations that a broker has loaded.
 *
 * <p>This package may import only {@code format}.
 */
package io.mqtwin.plugin.internals;

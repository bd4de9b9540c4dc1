/**
 * The plugin's own port, and the answers to the requests that capture, replay, mqtwin's commands
 * and other sites send there. Changes of role, and the metrics for {@code status} and JMX, are here
 * too.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code merge}.
 */
package io.mqtwin.plugin.control;

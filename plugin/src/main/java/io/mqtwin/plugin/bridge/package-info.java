/**
 * Network bridges between brokers. The groups at the two ends of a bridge fail over at different
 * points, so three rules keep a crossing message from being lost or doubled:
 *
 * <ol>
 *   <li>The receiver answers only when Kafka has the message: {@link
 *       io.mqtwin.plugin.bridge.BridgeAnswers}. This rule is always in force.
 *   <li>The sender forwards only what Kafka has: {@link io.mqtwin.plugin.bridge.BridgeDispatch}.
 *   <li>The receiver drops a message that it has taken before: {@link
 *       io.mqtwin.plugin.bridge.BridgeRepeats}.
 * </ol>
 *
 * <p>The setting {@code bridges: exact} adds the last two.
 *
 * <p>This package may import only the packages that {@link io.mqtwin.plugin} lists before it:
 * {@code format} to {@code intercept}.
 */
package io.mqtwin.plugin.bridge;

package io.mqtwin.plugin.intercept;

import org.apache.activemq.broker.ProducerBrokerExchange;
import org.apache.activemq.command.Message;
import org.apache.activemq.state.ProducerState;

/**
 * Makes a send to a full destination block its own thread. ActiveMQ would otherwise postpone the
 * send and answer it later from another thread, bypassing whatever the plugin does after a send.
 */
public final class BlockingFlowControl {
  private BlockingFlowControl() {}

  /**
   * The exchange to send with. ActiveMQ blocks only for a send that asks for no answer and whose
   * producer has no window, so this method clears both. The connection still answers the send.
   */
  public static ProducerBrokerExchange of(ProducerBrokerExchange exchange, Message message) {
    message.setResponseRequired(false);
    if (exchange.getProducerState().getInfo().getWindowSize() == 0) {
      return exchange;
    }
    ProducerBrokerExchange copy = exchange.copy();
    // Share the real context: a copied one would never show that the connection is stopping.
    copy.setConnectionContext(exchange.getConnectionContext());
    copy.setProducerState(new ProducerState(exchange.getProducerState().getInfo().copy()));
    copy.getProducerState().getInfo().setWindowSize(0);
    return copy;
  }
}

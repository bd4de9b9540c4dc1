package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.Protocol.ClientLogin;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import java.io.IOException;
import java.net.URI;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.command.Command;
import org.apache.activemq.command.ConnectionId;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.command.ConsumerInfo;
import org.apache.activemq.command.ExceptionResponse;
import org.apache.activemq.command.Message;
import org.apache.activemq.command.MessageAck;
import org.apache.activemq.command.MessageDispatch;
import org.apache.activemq.command.MessageId;
import org.apache.activemq.command.ProducerInfo;
import org.apache.activemq.command.SessionInfo;
import org.apache.activemq.command.ShutdownInfo;
import org.apache.activemq.transport.DefaultTransportListener;
import org.apache.activemq.transport.Transport;
import org.apache.activemq.transport.TransportFactory;

/**
 * A client that logs in, sends and consumes. It uses OpenWire's commands and not JMS, whose package
 * differs between the versions of ActiveMQ that the plugin runs on.
 */
public final class TrialClient implements AutoCloseable {
  private static final int ANSWER_MILLIS = 20_000;
  private static final long DELIVERY_MILLIS = 5000;

  private final Transport transport;
  private final BlockingQueue<MessageDispatch> deliveries = new LinkedBlockingQueue<>();
  private final ConnectionInfo connection =
      new ConnectionInfo(new ConnectionId("ID:mqtwin-" + UUID.randomUUID()));
  private final SessionInfo session = new SessionInfo(connection, 1);
  private boolean isLoggedIn;
  private long lastNumber;

  public TrialClient(URI broker) throws Exception {
    transport = TransportFactory.connect(broker);
    transport.setTransportListener(
        new DefaultTransportListener() {
          @Override
          public void onCommand(Object command) {
            if (command instanceof MessageDispatch) {
              deliveries.add((MessageDispatch) command);
            }
          }
        });
    transport.start();
  }

  /** With the {@link ClientLogin} of a request. */
  public void logIn(Request request, String clientId) throws Exception {
    connection.setClientId(clientId);
    connection.setUserName(request.find(ClientLogin.USER).orElse(null));
    connection.setPassword(request.find(ClientLogin.PASSWORD).orElse(null));
    ask(connection);
    isLoggedIn = true;
    ask(session);
  }

  /** Sends one empty persistent message. */
  public void send(ActiveMQDestination queue) throws Exception {
    ProducerInfo producer = new ProducerInfo(session, ++lastNumber);
    producer.setDestination(queue);
    ask(producer);
    Message message = new ActiveMQMessage();
    message.setMessageId(new MessageId(producer.getProducerId(), 1));
    message.setProducerId(producer.getProducerId());
    message.setDestination(queue);
    message.setPersistent(true);
    message.setPriority((byte) 4);
    message.setTimestamp(System.currentTimeMillis());
    ask(message);
  }

  /** Receives and acknowledges the queue's first message. */
  public void consume(ActiveMQDestination queue) throws Exception {
    ConsumerInfo consumer = new ConsumerInfo(session, ++lastNumber);
    consumer.setDestination(queue);
    consumer.setPrefetchSize(1);
    ask(consumer);
    MessageDispatch delivery;
    do {
      delivery = deliveries.poll(DELIVERY_MILLIS, TimeUnit.MILLISECONDS);
    } while (delivery != null && !delivery.getConsumerId().equals(consumer.getConsumerId()));
    if (delivery == null) {
      throw new Refusal("it delivers nothing");
    }
    ask(new MessageAck(delivery, MessageAck.INDIVIDUAL_ACK_TYPE, 1));
  }

  private void ask(Command command) throws Exception {
    Object answer = transport.request(command, ANSWER_MILLIS);
    if (answer instanceof ExceptionResponse) {
      throw new Refusal(Stages.causeOf(((ExceptionResponse) answer).getException()));
    }
  }

  @Override
  public void close() throws IOException {
    try {
      if (isLoggedIn) {
        transport.request(connection.createRemoveCommand(), ANSWER_MILLIS);
        transport.oneway(new ShutdownInfo());
      }
    } finally {
      stopTransport();
    }
  }

  private void stopTransport() throws IOException {
    try {
      transport.stop();
    } catch (Exception failure) {
      throw new IOException(failure);
    }
  }
}

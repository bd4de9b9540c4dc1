package io.mqtwin.sandbox;

import java.net.URI;
import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import org.apache.activemq.broker.BrokerFactory;
import org.apache.activemq.broker.BrokerService;

/**
 * Runs a stock broker from an {@code activemq.xml} as ActiveMQ's console does, restarts included.
 */
public final class Launcher {
  private Launcher() {}

  public static void main(String[] arguments) {
    try {
      while (run(Path.of(arguments[0]))) {
        System.err.println("restarting the broker");
      }
      System.exit(0);
    } catch (Exception failure) {
      Throwable cause = failure;
      while (cause.getCause() != null) {
        cause = cause.getCause();
      }
      failure.printStackTrace();
      System.err.println("the broker did not start: " + cause.getMessage());
      System.exit(1);
    }
  }

  /** Returns when the broker has stopped: true if it asked to be started again. */
  private static boolean run(Path xml) throws Exception {
    BrokerService broker = BrokerFactory.createBroker(new URI("xbean", xml.toString(), null));
    CountDownLatch stopped = new CountDownLatch(1);
    broker.addShutdownHook(stopped::countDown);
    broker.start();
    if (!broker.isStopped()) {
      stopped.await();
    }
    return broker.isRestartRequested();
  }
}

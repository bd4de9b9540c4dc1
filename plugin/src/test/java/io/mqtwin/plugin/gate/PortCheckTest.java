package io.mqtwin.plugin.gate;

import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.relay.Relay;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.URI;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.Test;

class PortCheckTest {
  @Test
  void aSlowFirstCheckStillFindsATakenPort() throws Exception {
    Relay relay = new Relay(null, null, null);
    try (ServerSocket taken = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      URI address = new URI("tcp://127.0.0.1:" + taken.getLocalPort());
      FutureTask<String> asking =
          new FutureTask<>(() -> new PortCheck(List.of(address), relay).obstacle());

      synchronized (relay) { // a check needs this monitor
        new Thread(asking).start();
        Thread.sleep(1000);
      }

      assertTrue(asking.get().startsWith("it cannot listen on " + address), asking.get());
    }
  }
}

package io.mqtwin.plugin.relay;

import java.io.Closeable;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.List;
import java.util.function.Consumer;

/** One relayed connection. Each direction has a thread, and keeps only that thread's buffer. */
final class Pipe {
  static final int CONNECT_MILLIS = 4000;

  /** How long a client has to read the primary's last bytes and close its own end. */
  private static final long LINGER_MILLIS = 2000;

  private final Socket client;
  private final Socket primary = new Socket();

  Pipe(Socket client) {
    this.client = client;
  }

  void start(InetSocketAddress address, Consumer<IOException> onUnreachable, Runnable onEnd) {
    startThread(
        () -> {
          try {
            primary.connect(address, CONNECT_MILLIS);
            Thread requests = startThread(() -> copy(client, primary));
            copy(primary, client);
            requests.join(LINGER_MILLIS);
          } catch (IOException failure) {
            if (!client.isClosed()) {
              onUnreachable.accept(new IOException("cannot reach " + address, failure));
            }
          } catch (InterruptedException stopping) {
            Thread.currentThread().interrupt();
          } finally {
            close();
            onEnd.run();
          }
        });
  }

  void close() {
    List.of(client, primary).forEach(Pipe::closeQuietly);
  }

  /** Passes the end of the stream on too, whether the source closed or failed. */
  private static void copy(Socket from, Socket to) {
    try {
      try {
        to.setTcpNoDelay(true);
        from.setKeepAlive(true);
        from.getInputStream().transferTo(to.getOutputStream());
      } finally {
        to.shutdownOutput();
      }
    } catch (IOException ended) {
      // The client and the primary each see a closed connection, as they would with no relay.
    }
  }

  private static Thread startThread(Runnable work) {
    Thread thread = new Thread(work, "mqtwin-relay");
    thread.setDaemon(true);
    thread.start();
    return thread;
  }

  static void closeQuietly(Closeable socket) {
    try {
      if (socket != null) {
        socket.close();
      }
    } catch (IOException alreadyBroken) {
      // Nothing more will be read or written.
    }
  }
}

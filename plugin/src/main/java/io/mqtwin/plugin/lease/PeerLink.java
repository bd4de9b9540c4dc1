package io.mqtwin.plugin.lease;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Protocol;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Peer;
import java.io.BufferedInputStream;
import java.io.ByteArrayOutputStream;
import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.security.GeneralSecurityException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.SslContext;

/**
 * A STOMP connection to another site's plugin, opened when first needed and reopened after a
 * failure. Only one thread may use it.
 *
 * <p>The class parses its few STOMP frames itself, because ActiveMQ's parser accepts a broker's
 * replies only in a mode that older versions lack. It sends no greeting, because plugins of two
 * releases must go on exchanging promises during a rolling upgrade.
 */
final class PeerLink implements AutoCloseable {
  private static final int TIMEOUT_MILLIS = 4000;
  private static final int MAX_BYTES = 64 << 10;
  private static final String NOT_A_PLUGIN = "it does not answer as the mqtwin plugin does";

  private final Peer peer;
  private final BrokerService service;
  private final SSLContext tls;
  private Socket socket;
  private DataInputStream in;

  /**
   * If {@code tls} is null, TLS uses the broker's {@code <sslContext>}, or else the JVM's default.
   */
  PeerLink(Peer peer, BrokerService service, SSLContext tls) {
    this.tls = tls;
    this.peer = peer;
    this.service = service;
  }

  /**
   * Sends a request to the first of the peer's addresses that answers, and returns the reply. If
   * none does, the exception's message names each address and its failure.
   */
  Request ask(Request request) throws IOException {
    if (socket != null) {
      try {
        return exchange(request);
      } catch (IOException | RuntimeException broken) {
        close(); // the peer may have restarted, or its slave may have taken over
      }
    }
    List<String> failures = new ArrayList<>();
    for (String address : peer.addresses.split(",")) {
      try {
        logIn(URI.create(address));
        return exchange(request);
      } catch (IOException | GeneralSecurityException | RuntimeException failure) {
        close();
        failures.add(address + ": " + FailureText.describe(failure));
      }
    }
    throw new IOException(String.join(", ", failures));
  }

  @Override
  public void close() {
    try {
      if (socket != null) {
        socket.close();
      }
    } catch (IOException alreadyBroken) {
      // Nothing more will be read or written.
    }
    socket = null;
  }

  private void logIn(URI address) throws IOException, GeneralSecurityException {
    // URI.getHost() returns null for a host name with an underscore.
    String authority = address.getAuthority();
    int colon = authority.lastIndexOf(':');
    String host = authority.substring(0, colon).replaceAll("[\\[\\]]", "");
    int port = Integer.parseInt(authority.substring(colon + 1));
    socket = new Socket();
    socket.connect(new InetSocketAddress(host, port), TIMEOUT_MILLIS);
    socket.setSoTimeout(TIMEOUT_MILLIS);
    socket.setTcpNoDelay(true);
    if (address.getScheme().equals("stomp+ssl")) {
      socket = secured(socket, host, port);
    }
    in = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
    write("CONNECT\nlogin:" + Peer.USER + "\npasscode:" + peer.token, new byte[0]);
    read("CONNECTED");
    write("SUBSCRIBE\ndestination:" + Protocol.CHANNEL, new byte[0]);
  }

  private Socket secured(Socket plain, String host, int port)
      throws IOException, GeneralSecurityException {
    SslContext brokerContext = service.getSslContext();
    SSLContext context =
        tls != null
            ? tls
            : brokerContext == null ? SSLContext.getDefault() : brokerContext.getSSLContext();
    SSLSocket secured =
        (SSLSocket) context.getSocketFactory().createSocket(plain, host, port, true);
    SSLParameters parameters = secured.getSSLParameters();
    parameters.setEndpointIdentificationAlgorithm("HTTPS");
    secured.setSSLParameters(parameters);
    return secured;
  }

  private Request exchange(Request request) throws IOException {
    byte[] body = request.encoded();
    write("SEND\ndestination:" + Protocol.CHANNEL + "\ncontent-length:" + body.length, body);
    return Request.decode(read("MESSAGE"));
  }

  private void write(String head, byte[] body) throws IOException {
    ByteArrayOutputStream frame = new ByteArrayOutputStream();
    frame.writeBytes((head + "\n\n").getBytes(UTF_8));
    frame.writeBytes(body);
    frame.write(0);
    frame.writeTo(socket.getOutputStream());
  }

  /** The body of the next STOMP frame, whose command must be {@code expected}. */
  private byte[] read(String expected) throws IOException {
    String command = readLine();
    while (command.isBlank()) {
      command = readLine(); // skip the previous frame's terminator
    }
    Map<String, String> headers = new HashMap<>();
    for (String line = readLine(); !line.isEmpty(); line = readLine()) {
      String[] header = line.split(":", 2);
      headers.put(header[0], header[header.length - 1]);
    }
    int length = Integer.parseInt(headers.getOrDefault("content-length", "0"));
    if (!command.equals(expected) || length > MAX_BYTES) {
      throw new IOException(headers.getOrDefault("message", NOT_A_PLUGIN));
    }
    byte[] body = new byte[length];
    in.readFully(body);
    return body;
  }

  private String readLine() throws IOException {
    ByteArrayOutputStream line = new ByteArrayOutputStream();
    for (byte next = in.readByte(); next != '\n'; next = in.readByte()) {
      line.write(next);
      if (line.size() > MAX_BYTES) {
        throw new IOException(NOT_A_PLUGIN);
      }
    }
    return line.toString(UTF_8).trim();
  }
}

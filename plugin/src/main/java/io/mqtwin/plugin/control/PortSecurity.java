package io.mqtwin.plugin.control;

import io.mqtwin.plugin.format.Refusal;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.net.InetAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyFactory;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.Certificate;
import java.security.cert.CertificateFactory;
import java.security.spec.PKCS8EncodedKeySpec;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** TLS for the plugin's port and for its links to other sites. */
public final class PortSecurity {
  private static final char[] NO_PASSWORD = {};

  private PortSecurity() {}

  /**
   * Refuses plain text beyond loopback, as the password and every message's body cross this port.
   */
  public static void refusePlainText(URI listen) throws IOException {
    if (listen.getScheme().equals("stomp")
        && !InetAddress.getByName(listen.getHost()).isLoopbackAddress()) {
      throw new Refusal(
          "the mqtwin plugin would take its password and messages in plain text at "
              + listen
              + "; use the XML that `mqtwin plugin` prints, or set the property 'allowPlainText'");
    }
  }

  /**
   * Loads a PEM file with the site's key, its certificate, and last the authority that it trusts.
   */
  public static SSLContext load(String file) throws Refusal {
    try {
      String text = Files.readString(Path.of(file), StandardCharsets.ISO_8859_1);
      List<Certificate> chain = new ArrayList<>();
      for (byte[] each : blocks(text, "CERTIFICATE")) {
        chain.add(
            CertificateFactory.getInstance("X.509")
                .generateCertificate(new ByteArrayInputStream(each)));
      }
      List<byte[]> keys = blocks(text, "PRIVATE KEY");
      if (keys.size() != 1 || chain.size() < 2) {
        throw new IOException("it needs one PRIVATE KEY, its certificate, and the authority's");
      }
      PrivateKey key =
          KeyFactory.getInstance(chain.get(0).getPublicKey().getAlgorithm())
              .generatePrivate(new PKCS8EncodedKeySpec(keys.get(0)));
      KeyStore own = emptyStore();
      own.setKeyEntry("site", key, NO_PASSWORD, chain.toArray(new Certificate[0]));
      KeyStore trusted = emptyStore();
      trusted.setCertificateEntry("authority", chain.get(chain.size() - 1));
      KeyManagerFactory showing =
          KeyManagerFactory.getInstance(KeyManagerFactory.getDefaultAlgorithm());
      showing.init(own, NO_PASSWORD);
      TrustManagerFactory trusting =
          TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
      trusting.init(trusted);
      SSLContext context = SSLContext.getInstance("TLS");
      context.init(showing.getKeyManagers(), trusting.getTrustManagers(), null);
      return context;
    } catch (IOException | GeneralSecurityException | IllegalArgumentException failure) {
      throw new Refusal(
          "the mqtwin plugin cannot use its tlsFile ("
              + failure
              + "); copy the site's file that `mqtwin plugin` wrote");
    }
  }

  private static KeyStore emptyStore() throws IOException, GeneralSecurityException {
    KeyStore store = KeyStore.getInstance("JKS");
    store.load(null, null);
    return store;
  }

  private static List<byte[]> blocks(String text, String kind) {
    List<byte[]> found = new ArrayList<>();
    Matcher block = Pattern.compile("-----BEGIN " + kind + "-----([^-]*)-----END").matcher(text);
    while (block.find()) {
      found.add(Base64.getMimeDecoder().decode(block.group(1)));
    }
    return found;
  }
}

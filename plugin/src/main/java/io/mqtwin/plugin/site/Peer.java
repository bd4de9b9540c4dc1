package io.mqtwin.plugin.site;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.GeneralSecurityException;
import java.util.Base64;
import java.util.Objects;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** Another site of the group, and how a primary logs in to its plugin. */
public final class Peer {
  /** The user that may ask for a promise, and for nothing else. */
  public static final String USER = "mqtwin-peer";

  public final String name;

  /** URIs with commas between them: one, or those of a master and its slave. */
  public final String addresses;

  public final String token;

  public Peer(String name, String addresses, String token) {
    this.name = name;
    this.addresses = addresses;
    this.token = token;
  }

  /** The password of {@link #USER} at a plugin. It does not reveal that plugin's own password. */
  public static String tokenFor(String password) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(password.getBytes(UTF_8), mac.getAlgorithm()));
    return Base64.getUrlEncoder().encodeToString(mac.doFinal(USER.getBytes(UTF_8)));
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Peer
        && name.equals(((Peer) other).name)
        && addresses.equals(((Peer) other).addresses)
        && token.equals(((Peer) other).token);
  }

  @Override
  public int hashCode() {
    return Objects.hash(name, addresses, token);
  }
}

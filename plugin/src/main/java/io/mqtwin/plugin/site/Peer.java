package io.mqtwin.plugin.site;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.Protocol;
import java.security.GeneralSecurityException;
import java.util.Base64;
import java.util.Objects;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** Another site of the group, with what a primary needs to log in to that site's plugin. */
public final class Peer {
  /** The user that a primary logs in as. This user may only ask for a promise or a position. */
  public static final String USER = Protocol.PEER_USER;

  public final String name;

  /** Comma-separated URIs: one for a single broker, or those of a master and its slave. */
  public final String addresses;

  /** The password of {@link #USER} at that site; see {@link #tokenFor}. */
  public final String token;

  public Peer(String name, String addresses, String token) {
    this.name = name;
    this.addresses = addresses;
    this.token = token;
  }

  /** Derives the password of {@link #USER} from a plugin's own password, without revealing it. */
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

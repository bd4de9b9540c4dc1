package io.mqtwin.plugin.format;

import java.nio.ByteBuffer;
import java.security.GeneralSecurityException;
import java.security.SecureRandom;
import java.util.Arrays;
import java.util.zip.DataFormatException;
import java.util.zip.Inflater;
import javax.crypto.AEADBadTagException;
import javax.crypto.Cipher;
import javax.crypto.Mac;
import javax.crypto.spec.GCMParameterSpec;
import javax.crypto.spec.SecretKeySpec;

/**
 * Compresses and encrypts an event's body as it leaves a primary, and undoes that on arrival.
 * {@code docs/internals.md} gives the format.
 *
 * <p>Each body is encrypted by itself, because compaction and {@code mqtwin erase} drop single
 * events. Its destination and key are encrypted with it, so it cannot be passed off as another
 * event's.
 *
 * <p>AES-GCM allows one key only 2^32 random nonces, which a busy broker uses up in days. So bodies
 * are encrypted under a subkey, made from the group's key and a random salt that changes often.
 */
public final class BodyCipher {
  /** OpenWire begins with a length, whose first byte is never this. */
  private static final byte MARK = (byte) 0xFF;

  private static final byte VERSION = 1;
  private static final int SALT_BYTES = 16;
  private static final int NONCE_BYTES = 12;
  private static final int TAG_BYTES = 16;
  private static final int ID_OFFSET = 2;
  private static final int NONCE_OFFSET = ID_OFFSET + Long.BYTES + SALT_BYTES;
  private static final int HEADER_BYTES = NONCE_OFFSET + NONCE_BYTES + Integer.BYTES;
  private static final int MAX_BODIES_PER_SUBKEY = 1 << 24;

  private final KeyFolder keys;
  private final SecureRandom random = new SecureRandom();
  private final Compressor compressor = new Compressor();
  private final Inflater inflater = new Inflater(true);

  private Subkey encrypting;
  private int encryptedBodies;
  private Subkey decrypting;

  public BodyCipher(KeyFolder keys) {
    this.keys = keys;
  }

  /** The id of the key that a body is encrypted with; empty if it is not encrypted. */
  public static String keyOf(byte[] body) {
    return isEncrypted(body) && body.length >= HEADER_BYTES
        ? KeyFolder.idOf(ByteBuffer.wrap(body).getLong(ID_OFFSET))
        : "";
  }

  private static boolean isEncrypted(byte[] body) {
    return body.length > 0 && body[0] == MARK;
  }

  /** Refuses unless the site has that key. The empty id stands for no encryption. */
  public void requireKey(String keyId) throws Refusal {
    if (!keyId.isEmpty()) {
      keys.get(keyId);
    }
  }

  /** A copy of the event with its body encrypted; or the event itself, with no key or no body. */
  public synchronized Event encrypt(Event event, String keyId) throws Refusal {
    if (keyId.isEmpty() || event.body.length == 0) {
      return event;
    }
    if (encrypting == null
        || !encrypting.keyId.equals(keyId)
        || encryptedBodies == MAX_BODIES_PER_SUBKEY) {
      ByteBuffer prefix = ByteBuffer.allocate(NONCE_OFFSET).put(MARK).put(VERSION);
      prefix.putLong(KeyFolder.numberOf(keyId)).put(randomBytes(SALT_BYTES));
      encrypting = new Subkey(keyId, keys.get(keyId), prefix.array());
      encryptedBodies = 0;
    }
    encryptedBodies++;
    byte[] owner = ownerOf(event);
    byte[] compressed = compressor.compress(event.destination, owner, event.body);
    ByteBuffer out = ByteBuffer.allocate(HEADER_BYTES + compressed.length + TAG_BYTES);
    out.put(encrypting.prefix).put(randomBytes(NONCE_BYTES));
    byte[] body = out.putInt(owner.length + event.body.length).array();
    try {
      encrypting
          .cipherFor(Cipher.ENCRYPT_MODE, body)
          .doFinal(compressed, 0, compressed.length, body, HEADER_BYTES);
    } catch (GeneralSecurityException impossible) {
      throw new IllegalStateException(impossible);
    }
    Event encrypted = event.with(body);
    encrypted.storedAt = 0; // the store does not have these bytes
    return encrypted;
  }

  /** A copy of the event with its body decrypted; or the event itself, if it is not encrypted. */
  public Event decrypt(Event event) throws Refusal {
    if (!isEncrypted(event.body)) {
      return event;
    }
    AvroReader plain = open(event.body);
    if (!plain.text().equals(event.destination) || !plain.text().equals(event.key)) {
      throw new Refusal("the body of event " + event.sequence + " belongs to another message");
    }
    return event.with(plain.bytes());
  }

  /** For a body that is sent to another destination on purpose. */
  public byte[] decrypt(byte[] body) throws Refusal {
    if (!isEncrypted(body)) {
      return body;
    }
    AvroReader plain = open(body);
    plain.text();
    plain.text();
    return plain.bytes();
  }

  /** The Avro values that precede the body's bytes: the destination, the key and the length. */
  private static byte[] ownerOf(Event event) {
    AvroWriter out = new AvroWriter(128).text(event.destination).text(event.key);
    return out.number(event.body.length).toBytes();
  }

  private synchronized AvroReader open(byte[] body) throws Refusal {
    if (body.length < HEADER_BYTES + TAG_BYTES || body[1] != VERSION) {
      throw new Refusal("a body is damaged, or encrypted by a newer plugin; upgrade this one");
    }
    if (decrypting == null
        || !Arrays.equals(decrypting.prefix, 0, NONCE_OFFSET, body, 0, NONCE_OFFSET)) {
      decrypting =
          new Subkey(keyOf(body), keys.get(keyOf(body)), Arrays.copyOf(body, NONCE_OFFSET));
    }
    try {
      inflater.reset();
      inflater.setInput(
          decrypting
              .cipherFor(Cipher.DECRYPT_MODE, body)
              .doFinal(body, HEADER_BYTES, body.length - HEADER_BYTES));
      byte[] plain = new byte[ByteBuffer.wrap(body).getInt(HEADER_BYTES - Integer.BYTES)];
      if (inflater.inflate(plain) != plain.length) {
        throw new DataFormatException();
      }
      return new AvroReader(plain, 0);
    } catch (AEADBadTagException | DataFormatException altered) {
      throw new Refusal("a body was altered after it was encrypted; run `mqtwin reseed`");
    } catch (GeneralSecurityException impossible) {
      throw new IllegalStateException(impossible);
    }
  }

  private byte[] randomBytes(int count) {
    byte[] bytes = new byte[count];
    random.nextBytes(bytes);
    return bytes;
  }

  /** The key for the bodies that begin with one prefix. */
  private static final class Subkey {
    final String keyId;
    final byte[] prefix;
    private final SecretKeySpec key;
    private final Cipher cipher;

    Subkey(String keyId, byte[] groupKey, byte[] prefix) {
      this.keyId = keyId;
      this.prefix = prefix;
      try {
        Mac mac = Mac.getInstance("HmacSHA256");
        mac.init(new SecretKeySpec(groupKey, "HmacSHA256"));
        key = new SecretKeySpec(mac.doFinal(prefix), "AES");
        cipher = Cipher.getInstance("AES/GCM/NoPadding");
      } catch (GeneralSecurityException impossible) {
        throw new IllegalStateException(impossible);
      }
    }

    Cipher cipherFor(int mode, byte[] body) throws GeneralSecurityException {
      cipher.init(mode, key, new GCMParameterSpec(TAG_BYTES * 8, body, NONCE_OFFSET, NONCE_BYTES));
      cipher.updateAAD(body, 0, HEADER_BYTES);
      return cipher;
    }
  }
}

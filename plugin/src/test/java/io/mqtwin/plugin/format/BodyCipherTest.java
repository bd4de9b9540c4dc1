package io.mqtwin.plugin.format;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.rig.Keys;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Random;
import java.util.Set;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

final class BodyCipherTest {
  private static final byte[] CARD = "\0card 4111111111111111 ".repeat(40).getBytes(ISO_8859_1);

  @TempDir Path folder;
  private String keyId;
  private BodyCipher cipher;

  @BeforeEach
  void makeKey() throws IOException {
    keyId = Keys.write(folder, 1);
    cipher = new BodyCipher(new KeyFolder(folder));
  }

  @ParameterizedTest(name = "{0} bytes")
  @ValueSource(ints = {1, 100, 16_384, 16_385, 3_000_000})
  void anotherSiteWithTheKeyReadsABody(int size) throws IOException {
    byte[] body = new byte[size];
    new Random(size).nextBytes(body);

    for (int count = 0; count < 2; count++) { // the second is not deflated
      Event sent = cipher.encrypt(add(body), keyId);

      assertArrayEquals(body, new BodyCipher(new KeyFolder(folder)).decrypt(sent).body);
      assertEquals(keyId, BodyCipher.keyOf(sent.body));
    }
  }

  @Test
  void aBodyIsCompressedAndNeverLooksTheSame() throws IOException {
    byte[] first = cipher.encrypt(add(CARD), keyId).body;

    assertTrue(first.length < CARD.length / 4);
    assertFalse(new String(first, ISO_8859_1).contains("4111"));
    assertFalse(Arrays.equals(first, cipher.encrypt(add(CARD), keyId).body));
  }

  @Test
  void compressionResumesAfterABodyThatGainedNothing() throws IOException {
    byte[] noise = new byte[1000];
    new Random(1).nextBytes(noise);
    cipher.encrypt(add(noise), keyId);
    for (int count = 0; count < 64; count++) {
      cipher.encrypt(add(CARD), keyId);
    }

    assertTrue(cipher.encrypt(add(CARD), keyId).body.length < CARD.length / 4);
  }

  @Test
  void aChangeOfAnyByteAfterTheMarkAndAnyCutAreRefused() throws IOException {
    Event sent = cipher.encrypt(add(CARD), keyId);

    for (int index = 1; index < sent.body.length; index++) {
      byte[] changed = sent.body.clone();
      changed[index] ^= 1;
      assertThrows(Refusal.class, () -> cipher.decrypt(sent.with(changed)));
      byte[] cut = Arrays.copyOf(sent.body, index);
      assertThrows(Refusal.class, () -> cipher.decrypt(sent.with(cut)));
    }
    assertArrayEquals(CARD, cipher.decrypt(sent).body);
  }

  @Test
  void aBodyCannotBeMovedToAnotherQueueOrMessage() throws IOException {
    byte[] body = cipher.encrypt(add(CARD), keyId).body;

    Event elsewhere = new Event(Event.Kind.ADD, "queue://public", "p:1").with(body);
    Event other = new Event(Event.Kind.ADD, "queue://payments", "p:2").with(body);
    assertThrows(Refusal.class, () -> cipher.decrypt(elsewhere));
    assertThrows(Refusal.class, () -> cipher.decrypt(other));
  }

  @Test
  void aMissingKeyIsNamedAndNeedsNoRestart() throws IOException {
    Event sent = cipher.encrypt(add(CARD), keyId);
    Path empty = Files.createDirectory(folder.resolve("west"));
    BodyCipher west = new BodyCipher(new KeyFolder(empty));

    assertTrue(assertThrows(Refusal.class, () -> west.decrypt(sent)).getMessage().contains(keyId));
    Keys.write(empty, 1);
    assertArrayEquals(CARD, west.decrypt(sent).body);
  }

  @Test
  void aKeyThatAnEditorHasSavedIsTheSameKeyAndADamagedOneIsNone() throws IOException {
    Path file = folder.resolve("1.mqtwin-key");
    String text = Files.readString(file);
    Files.writeString(file, "\ufeff " + text + "\r\n\r\n");
    Files.writeString(folder.resolve("cut.mqtwin-key"), text.substring(0, 20));

    assertEquals(Set.of(keyId), new KeyFolder(folder).ids());
  }

  private static Event add(byte[] body) {
    return new Event(Event.Kind.ADD, "queue://payments", "p:1").with(body);
  }
}

package io.mqtwin.plugin.rig;

import io.mqtwin.plugin.format.BodyCipher;
import io.mqtwin.plugin.format.KeyFolder;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.Random;
import java.util.Set;

/** Folders of keys. */
public final class Keys {
  public static final KeyFolder NONE = new KeyFolder(Path.of("plugin/src/test/resources"));
  public static final BodyCipher NO_CIPHER = new BodyCipher(NONE);

  private Keys() {}

  /** Writes the key that a seed stands for, and returns its id. */
  public static String write(Path folder, int seed) throws IOException {
    byte[] key = new byte[32];
    new Random(seed).nextBytes(key);
    Set<String> before = new KeyFolder(Files.createDirectories(folder)).ids();
    Files.write(folder.resolve(seed + ".mqtwin-key"), Base64.getEncoder().encode(key));
    Set<String> after = new KeyFolder(folder).ids();
    after.removeAll(before);
    return after.iterator().next();
  }
}

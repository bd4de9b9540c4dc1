package io.mqtwin.plugin.format;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.DirectoryIteratorException;
import java.nio.file.DirectoryStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.Map;
import java.util.Set;
import java.util.SortedSet;
import java.util.TreeSet;
import java.util.concurrent.ConcurrentHashMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The keys with which a site encrypts and decrypts bodies: one file for each, as {@code mqtwin key}
 * writes it. A key's id is the start of its hash, so the same id is the same key on every site.
 *
 * <p>A new file needs no restart. A key whose file has gone stays in use until the next start.
 */
public final class KeyFolder {
  private static final Logger LOG = LoggerFactory.getLogger(KeyFolder.class);
  private static final String SUFFIX = ".mqtwin-key";
  private static final int KEY_BYTES = 32;

  private final Path folder;
  private final Map<String, byte[]> known = new ConcurrentHashMap<>();
  private final Set<Path> reported = ConcurrentHashMap.newKeySet();

  public KeyFolder(Path folder) {
    this.folder = folder.toAbsolutePath().normalize();
  }

  /** The ids of the keys that are in the folder now, and that a restart would therefore find. */
  public SortedSet<String> ids() {
    SortedSet<String> ids = new TreeSet<>();
    try (DirectoryStream<Path> files = Files.newDirectoryStream(folder, "*" + SUFFIX)) {
      for (Path file : files) {
        try {
          ids.add(load(file));
        } catch (IOException | IllegalArgumentException unfit) {
          warnOnce(file, unfit);
        }
      }
    } catch (IOException | DirectoryIteratorException unreadable) {
      warnOnce(folder, unreadable);
    }
    return ids;
  }

  byte[] get(String id) throws Refusal {
    if (!known.containsKey(id) && !ids().contains(id)) {
      throw new Refusal(
          "this site lacks the key " + id + "; copy " + id + SUFFIX + " to " + folder);
    }
    return known.get(id);
  }

  /** A standby calls this for each body, so it avoids the cost of {@code String.format}. */
  static String idOf(long number) {
    String digits = Long.toHexString(number);
    return "k" + "0".repeat(16 - digits.length()) + digits;
  }

  static long numberOf(String id) {
    return Long.parseUnsignedLong(id.substring(1), 16);
  }

  private String load(Path file) throws IOException {
    // This decoder skips what an editor may add, such as line ends and a byte order mark.
    byte[] key = Base64.getMimeDecoder().decode(Files.readString(file, UTF_8));
    if (key.length != KEY_BYTES) {
      throw new IOException("it does not hold " + KEY_BYTES + " bytes in base64");
    }
    String id = idOf(ByteBuffer.wrap(Frame.sha256(key, 0)).getLong());
    known.put(id, key);
    return id;
  }

  private void warnOnce(Path path, Exception cause) {
    if (reported.add(path)) {
      LOG.warn("mqtwin: cannot read a key from {}: {}", path, cause.toString());
    }
  }
}

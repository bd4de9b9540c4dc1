package io.mqtwin.plugin.jdbc;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.Frame;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.util.function.Predicate;

/**
 * Fits any name into a column. KahaDB takes names of any length and with any character, and a
 * standby must hold whatever its primary does. So a name that does not fit is stored as an alias:
 * its beginning, a marker and a hash. The true name is then in an {@link Entry}, or in the message.
 */
final class Names {
  /** The width of ActiveMQ's columns, unless an operator has widened them. */
  static final int STOCK_CHARS = 250;

  /** Three names share one entry of an index, which PostgreSQL limits to 2,704 bytes. */
  private static final int MAX_BYTES = 850;

  private static final int KEPT_CHARS = 150;
  private static final String MARKER = "~mqtwin~";

  private Names() {}

  static String fit(String name, int maxChars) {
    boolean isShort = name.length() <= MAX_BYTES / 3 || name.getBytes(UTF_8).length <= MAX_BYTES;
    if (isShort && fits(name, maxChars) && !isAlias(name)) {
      return name;
    }
    return aliasOf(name);
  }

  /** Like {@link #fit}, but avoids an alias that a stock broker's rows have made a real name. */
  static String fit(String name, int maxChars, Predicate<String> isTaken) {
    String column = fit(name, maxChars);
    while (isAlias(column) && isTaken.test(column)) {
      column = aliasOf(column);
    }
    return column;
  }

  private static String aliasOf(String name) {
    StringBuilder alias = new StringBuilder();
    name.codePoints().filter(Names::isStorable).limit(KEPT_CHARS).forEach(alias::appendCodePoint);
    byte[] hash = Frame.sha256(bytesOf(name), 0);
    return alias + MARKER + new BigInteger(1, hash).toString(Character.MAX_RADIX);
  }

  /** Two bytes for each char. A charset would replace half of a surrogate pair. */
  static byte[] bytesOf(String name) {
    ByteBuffer chars = ByteBuffer.allocate(name.length() * Character.BYTES);
    chars.asCharBuffer().put(name);
    return chars.array();
  }

  static String nameOf(byte[] bytes) {
    return ByteBuffer.wrap(bytes).asCharBuffer().toString();
  }

  static boolean fits(String text, int maxChars) {
    return text.codePointCount(0, text.length()) <= maxChars
        && text.codePoints().allMatch(Names::isStorable);
  }

  static boolean isAlias(String column) {
    return column.contains(MARKER);
  }

  /** PostgreSQL stores no NUL, and UTF-8 no half of a surrogate pair. */
  private static boolean isStorable(int character) {
    return character != 0 && Character.getType(character) != Character.SURROGATE;
  }
}

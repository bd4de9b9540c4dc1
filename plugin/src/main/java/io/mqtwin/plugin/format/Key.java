package io.mqtwin.plugin.format;

import java.util.Base64;
import java.util.function.Function;

/**
 * A required key of the control protocol, with the type of its value. {@link Protocol} declares
 * them all.
 */
public final class Key<T> {
  final String name;

  /** The type, as a refusal describes it. */
  private final String expected;

  private final Function<String, T> reader;
  private final Function<T, String> writer;

  private Key(
      String name, String expected, Function<String, T> reader, Function<T, String> writer) {
    this.name = name;
    this.expected = expected;
    this.reader = reader;
    this.writer = writer;
  }

  /** The protocol has no null, so a null value is written as empty text. */
  static Key<String> text(String name) {
    return new Key<>(name, "text", text -> text, text -> text == null ? "" : text);
  }

  static Key<Long> number(String name) {
    return new Key<>(name, "a number", Long::valueOf, Object::toString);
  }

  static Key<Boolean> flag(String name) {
    return new Key<>(name, "true or false", Key::parseFlag, Object::toString);
  }

  static Key<byte[]> bytes(String name) {
    return new Key<>(
        name, "base64", Base64.getDecoder()::decode, Base64.getEncoder()::encodeToString);
  }

  static Key<Position> position(String name) {
    return new Key<>(name, "epoch:sequence", Position::parse, Object::toString);
  }

  OptionalKey<T> optional() {
    return new OptionalKey<>(this);
  }

  /** This key for one site, where a request or a reply has one for each of several sites. */
  public Key<T> forSite(String site) {
    return new Key<>(name + "." + site, expected, reader, writer);
  }

  T read(String text) throws Refusal {
    try {
      return reader.apply(text);
    } catch (IllegalArgumentException | IndexOutOfBoundsException malformed) {
      throw new Refusal("'" + name + "' must be " + expected);
    }
  }

  String write(T value) {
    return writer.apply(value);
  }

  private static boolean parseFlag(String text) {
    if (!text.equals("true") && !text.equals("false")) {
      throw new IllegalArgumentException(text);
    }
    return text.equals("true");
  }
}

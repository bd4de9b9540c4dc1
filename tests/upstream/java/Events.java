package io.mqtwin.upstream;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;

/** What happens to tests and brokers, a line each. It is written at once, as a JVM may hang. */
final class Events {
  private static final Path FILE = Path.of("events.tsv");

  private Events() {}

  static synchronized void write(String kind, String subject, String detail) {
    String line = String.join("\t", kind, flat(subject), flat(detail)) + "\n";
    System.out.print("==== " + line);
    try {
      Files.writeString(FILE, line, StandardOpenOption.CREATE, StandardOpenOption.APPEND);
    } catch (IOException failure) {
      throw new UncheckedIOException(failure);
    }
  }

  static String flat(String text) {
    return text.replaceAll("[\\s\\p{C}]+", " ").strip();
  }
}

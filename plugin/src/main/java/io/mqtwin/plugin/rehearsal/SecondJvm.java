package io.mqtwin.plugin.rehearsal;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.File;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.net.URISyntaxException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;

/** Starts a JVM like the broker's own, without its agents, its JMX port and its log files. */
final class SecondJvm {
  private static final String MAIN_CLASS = "io.mqtwin.plugin.RehearsalBroker";
  private static final String LOG = "output.log";
  private static final String SHARED_OPTIONS =
      "-Xmx.*|-Xss.*|-XX:MaxRAM.*|--add-(opens|exports|reads|modules)=.*";
  private static final String LOG4J =
      "appender.c.type=Console\nappender.c.name=c\nappender.c.target=SYSTEM_ERR\n"
          + "rootLogger.level=warn\nrootLogger.appenderRef.c.ref=c\n";

  private SecondJvm() {}

  static Process start(Path scratch) throws IOException, URISyntaxException {
    List<String> command = new ArrayList<>();
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    for (String option : ManagementFactory.getRuntimeMXBean().getInputArguments()) {
      if (option.matches(SHARED_OPTIONS)) {
        command.add(option);
      }
    }
    command.addAll(List.of("-XX:+UseSerialGC", "-XX:+ExitOnOutOfMemoryError", "-XX:-UsePerfData"));
    command.addAll(List.of("-XX:+DisplayVMOutputToStderr", MAIN_CLASS, scratch.toString()));
    ProcessBuilder builder = new ProcessBuilder(command);
    builder.environment().keySet().removeAll(List.of("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS"));
    builder.environment().put("CLASSPATH", classPath());
    return builder.redirectError(scratch.resolve(LOG).toFile()).start();
  }

  /** The broker's system properties. They may hold secrets, so they are not on the command line. */
  static Map<String, String> properties(Path scratch) throws IOException {
    Map<String, String> properties = new TreeMap<>();
    for (String name : System.getProperties().stringPropertyNames()) {
      properties.put(name, System.getProperty(name));
    }
    String log4j = Files.writeString(scratch.resolve("log4j2.properties"), LOG4J).toString();
    properties.put("log4j2.configurationFile", log4j);
    properties.put("log4j.configurationFile", log4j);
    properties.put("org.slf4j.simpleLogger.logFile", "System.err");
    properties.put("java.io.tmpdir", scratch.toString());
    properties.keySet().removeAll(List.of("java.class.path", "java.util.logging.config.file"));
    return properties;
  }

  static String lastWords(Path scratch) throws IOException {
    List<String> lines = Files.readAllLines(scratch.resolve(LOG), ISO_8859_1);
    return lines.stream().filter(line -> line.matches("\\S.*")).reduce("", (first, last) -> last);
  }

  /** {@code bin/activemq} loads the jars of its lib folders with a class loader of its own. */
  private static String classPath() throws URISyntaxException {
    Set<String> entries = new LinkedHashSet<>();
    entries.add(System.getProperty("java.class.path"));
    ClassLoader loader = SecondJvm.class.getClassLoader();
    for (; loader != null; loader = loader.getParent()) {
      if (loader instanceof URLClassLoader) {
        for (URL url : ((URLClassLoader) loader).getURLs()) {
          entries.add(Path.of(url.toURI()).toString());
        }
      }
    }
    return String.join(File.pathSeparator, entries);
  }
}

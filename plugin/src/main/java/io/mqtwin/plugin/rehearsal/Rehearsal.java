package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.Protocol.RehearsalStage;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import org.apache.activemq.util.IOHelper;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One rehearsal, as the standby runs it.
 *
 * <p>It only reads the standby's store, holds no lock, and binds no client port, so the standby can
 * be promoted at any moment. It ends as soon as that happens, the disk runs short, or the command
 * stops asking about it. However it ends, its process is killed and its folder is deleted.
 */
public final class Rehearsal {
  /** The keys that the second JVM gets beside those of the request. */
  public static final String XML = "xml";

  public static final String LOADED_AT = "loaded_at";

  public static final List<String> COPIED_STATE =
      List.of(SiteState.SCOPE, SiteState.XML_POLICIES, SiteState.EDITED_OVER);

  /** Follows the name of a file. */
  public static final String HAS_CHANGED =
      " has changed since the standby started, and a promotion would use the old version; restart"
          + " its broker";

  private static final Logger LOG = LoggerFactory.getLogger(Rehearsal.class);
  private static final long UNASKED_NANOS = TimeUnit.SECONDS.toNanos(20);
  private static final long WATCH_MILLIS = 100;

  /** The first journal files of the copy's message store and scheduler store. */
  private static final long EMPTY_COPY_BYTES = 96 << 20;

  final String token;
  private final Site site;
  private final Gate gate;
  private final BrokerXmlFile xml;
  private final Request request;
  private final Path scratch;
  private final long minFreeBytes;
  private final List<byte[]> records = new CopyOnWriteArrayList<>();
  private final Stages stages = new Stages(records::add);

  private volatile long askedAtNanos = System.nanoTime();
  private volatile Process jvm;
  private volatile String whyCutShort;
  private volatile boolean ended;

  Rehearsal(
      String token,
      Site site,
      Gate gate,
      BrokerXmlFile xml,
      Request request,
      Path scratch,
      long minFreeBytes) {
    this.token = token;
    this.site = site;
    this.gate = gate;
    this.xml = xml;
    this.request = request;
    this.scratch = scratch;
    this.minFreeBytes = minFreeBytes;
  }

  void start() {
    runBeside("mqtwin-rehearsal", this::run);
  }

  boolean hasEnded() {
    return ended;
  }

  /** Each is a {@link RehearsalStage}. Asking for them keeps the rehearsal going. */
  List<byte[]> stages() {
    askedAtNanos = System.nanoTime();
    return List.copyOf(records);
  }

  private void run() {
    try {
      if (stages.run("ports", this::checkPorts) && stages.run("disk", this::checkDisk)) {
        runSecondBroker();
        stages.run("XML", xml::checkUnchanged);
      }
    } catch (Exception failure) {
      reportEnd(failure);
    } finally {
      if (jvm != null) {
        jvm.destroyForcibly().onExit().join();
      }
      IOHelper.delete(scratch.toFile());
      ended = true;
    }
  }

  private String checkPorts() throws Refusal {
    gate.refuseIfUnableToOpen();
    return "the standby can listen on its client ports";
  }

  private String checkDisk() throws IOException {
    Files.createDirectories(scratch);
    scratch.toFile().setReadable(false, false);
    scratch.toFile().setReadable(true, true);
    scratch.toFile().setExecutable(false, false);
    scratch.toFile().setExecutable(true, true);
    // The standby stops applying at minFreeBytes, so the copy must stay well clear of that.
    long neededBytes = StoreCopy.bytes(site.store) * 3 / 2 + EMPTY_COPY_BYTES + 2 * minFreeBytes;
    long freeBytes = scratch.toFile().getUsableSpace();
    String figures = (neededBytes >> 20) + " MiB, and " + (freeBytes >> 20) + " MiB are free";
    if (freeBytes < neededBytes) {
      throw new Refusal("too little disk: a copy in " + scratch + " needs " + figures);
    }
    if (site.store.freeBytes() < minFreeBytes) {
      throw new Refusal("too little disk: the store's disk has less than minFreeBytes left");
    }
    return "a copy needs " + figures;
  }

  private void runSecondBroker() throws Exception {
    Map<String, String> given = new TreeMap<>(request.fields);
    given.put(XML, xml.awaitLocation());
    given.put(LOADED_AT, String.valueOf(xml.loadedAtMillis));
    SiteState state = site.recorder().state();
    COPIED_STATE.stream().filter(state::has).forEach(key -> given.put(key, state.text(key)));
    Map<String, String> properties = SecondJvm.properties(scratch);
    jvm = SecondJvm.start(scratch);
    runBeside("mqtwin-rehearsal-watch", this::watch);
    runBeside("mqtwin-rehearsal-copy", () -> feed(properties, given));
    DataInputStream in = new DataInputStream(jvm.getInputStream());
    for (byte[] record = Pipes.read(in); record.length > 0; record = Pipes.read(in)) {
      records.add(record);
    }
  }

  private void feed(Map<String, String> properties, Map<String, String> given) {
    DataOutputStream out = new DataOutputStream(new BufferedOutputStream(jvm.getOutputStream()));
    try {
      Pipes.write(out, Pipes.encode(properties));
      Pipes.write(out, Pipes.encode(given));
      out.flush();
      StoreCopy.read(site.store, event -> Pipes.write(out, event.encoded()));
      Pipes.write(out, Pipes.END);
      out.flush();
    } catch (IOException | RuntimeException failure) {
      cutShortUnlessItHasEnded("the standby's store cannot be read: " + Stages.causeOf(failure));
    }
  }

  /** A write to the pipe fails too when the second JVM has ended, and then that has the cause. */
  private void cutShortUnlessItHasEnded(String reason) {
    jvm.onExit().completeOnTimeout(jvm, 2, TimeUnit.SECONDS).join();
    if (jvm.isAlive()) {
      cutShort(reason);
    }
  }

  private void watch() {
    while (jvm.isAlive()) {
      if (site.startedRecorder().role() != Role.STANDBY || site.isStopping()) {
        cutShort("the site is no longer a running standby");
      } else if (scratch.toFile().getUsableSpace() < 2 * minFreeBytes) {
        cutShort("too little disk is left in " + scratch);
      } else if (System.nanoTime() - askedAtNanos > UNASKED_NANOS) {
        cutShort("the command that began it has gone");
      }
      jvm.onExit().completeOnTimeout(jvm, WATCH_MILLIS, TimeUnit.MILLISECONDS).join();
    }
  }

  private void cutShort(String reason) {
    whyCutShort = whyCutShort == null ? reason : whyCutShort;
    jvm.destroyForcibly();
  }

  private void reportEnd(Exception failure) {
    try {
      stages.run(
          "rehearsal",
          () -> {
            if (whyCutShort != null) {
              throw new Refusal("it was cut short, as " + whyCutShort);
            }
            if (jvm == null) {
              throw failure;
            }
            throw new Refusal("its broker has died: " + SecondJvm.lastWords(scratch));
          });
    } catch (IOException impossible) {
      LOG.error("mqtwin: a rehearsal has failed", failure);
    }
  }

  private static void runBeside(String name, Runnable work) {
    Thread thread = new Thread(work, name);
    thread.setDaemon(true);
    thread.start();
  }
}

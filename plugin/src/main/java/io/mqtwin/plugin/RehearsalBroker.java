package io.mqtwin.plugin;

import io.mqtwin.plugin.apply.Applier;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Protocol.ClientLogin;
import io.mqtwin.plugin.format.Protocol.Rehearse;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.intercept.PreparedTransaction;
import io.mqtwin.plugin.rehearsal.Pipes;
import io.mqtwin.plugin.rehearsal.Rehearsal;
import io.mqtwin.plugin.rehearsal.Stages;
import io.mqtwin.plugin.rehearsal.TrialClient;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.UUID;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.activemq.broker.region.Destination;
import org.apache.activemq.broker.region.DestinationStatistics;
import org.apache.activemq.util.IOHelper;
import org.springframework.core.io.Resource;

/**
 * The main class of a rehearsal's JVM. It loads a copy of the standby's store into an {@link
 * IsolatedBroker}, opens that as a promotion would, and tries it as a client.
 */
public final class RehearsalBroker {
  private static final Position LOADED = new Position(1, 0);
  private static final int PART_BYTES = 4 << 20;
  private static final int MAX_QUEUES_TRIED = 1000;
  private static final String OWN_QUEUE = Destinations.QUEUE + "mqtwin.rehearsal";

  private final DataInputStream in = new DataInputStream(System.in);
  private final Path scratch;

  /** How many messages of each of the users' destinations were copied. */
  private final Map<String, Long> copied = new TreeMap<>();

  /** How many of those a prepared transaction has consumed. A broker may leave them uncounted. */
  private Map<String, Long> inDoubt;

  private boolean hasReadAll;
  private Request request;
  private IsolatedBroker broker;
  private TrialClient client;

  private RehearsalBroker(Path scratch) {
    this.scratch = scratch;
  }

  public static void main(String[] arguments) {
    DataOutputStream out = new DataOutputStream(System.out);
    System.setOut(System.err);
    Path scratch = Path.of(arguments[0]);
    Runnable leave =
        () -> {
          IOHelper.delete(scratch.toFile());
          Runtime.getRuntime().halt(0);
        };
    ProcessHandle.current().parent().ifPresent(standby -> standby.onExit().thenRun(leave));
    try {
      new RehearsalBroker(scratch).run(out);
    } catch (IOException standbyHasGone) {
      standbyHasGone.printStackTrace();
    } finally {
      leave.run();
    }
  }

  private void run(DataOutputStream out) throws IOException {
    Pipes.readMap(in).forEach(System::setProperty);
    request = new Request(Rehearse.VERB, Pipes.readMap(in), List.of());
    Stages stages =
        new Stages(
            record -> {
              Pipes.write(out, record);
              out.flush();
            });
    if (stages.run("start", this::start)
        && stages.run("copy", this::copy)
        && stages.run("open", this::open)
        && stages.run("depths", this::compareDepths)
        && stages.run("login", this::logIn)
        && stages.run("send and consume", this::sendAndConsume)
        && !broker.includedFiles.isEmpty()) {
      stages.run("included files", this::checkIncludedFiles);
    }
    Pipes.write(out, Pipes.END);
    out.flush();
  }

  private String start() throws Exception {
    String xml = request.fields.get(Rehearsal.XML);
    broker = new IsolatedBroker(xml, scratch);
    broker.service.start();
    return xml + " starts, with its plugins and without its bridges";
  }

  private String copy() throws IOException {
    Site site = broker.plugin.installedSite;
    Recorder recorder = site.recorder();
    SiteState state =
        SiteState.BLANK.with(SiteState.ROLE, Role.STANDBY.word).with(SiteState.POSITION, LOADED);
    for (String key : Rehearsal.COPIED_STATE) {
      state = state.withIfGiven(key, Optional.ofNullable(request.fields.get(key)));
    }
    SiteState standby = state;
    site.committer().runAlone(() -> recorder.beginRole(standby, false));
    for (List<Event> part = readPart(); !part.isEmpty(); part = readPart()) {
      List<Event> events = part;
      site.committer()
          .runAlone(
              () -> Applier.applyInPlace(site.store, recorder, recorder.state(), LOADED, events));
    }
    long messages = copied.values().stream().mapToLong(Long::longValue).sum();
    return String.format("%,d messages in %,d destinations", messages, copied.size());
  }

  /** Empty after the copy's last event. */
  private List<Event> readPart() throws IOException {
    List<Event> part = new ArrayList<>();
    for (long bytes = 0; bytes < PART_BYTES && !hasReadAll; ) {
      byte[] encoded = Pipes.read(in);
      hasReadAll = encoded.length == 0;
      if (!hasReadAll) {
        Event event = Event.decode(encoded);
        if (!Destinations.isReserved(event.destination)) {
          copied.merge(event.destination, event.kind == Event.Kind.ADD ? 1L : 0L, Long::sum);
        }
        part.add(event);
        bytes += encoded.length;
      }
    }
    return part;
  }

  private String open() throws Exception {
    inDoubt = PreparedTransaction.ackedIn(broker.plugin.installedSite.store);
    broker.plugin.installedRoles.release(false);
    return "it has loaded the destinations, policies, schedules and prepared transactions";
  }

  private String compareDepths() throws Exception {
    for (Map.Entry<String, Long> each : copied.entrySet()) {
      long found = depthAtOpening(each.getKey());
      // Schedules fire and messages expire meanwhile, so a reading may be torn.
      for (int tries = 0; !agrees(each.getKey(), found) && tries < 20; tries++) {
        Thread.sleep(50);
        found = depthAtOpening(each.getKey());
      }
      if (!agrees(each.getKey(), found)) {
        throw new Refusal(
            String.format(
                "%s opened with %,d of the standby's %,d messages",
                each.getKey(), found, each.getValue()));
      }
    }
    return "each destination opened with as many messages as the standby has";
  }

  private boolean agrees(String name, long depth) {
    return depth <= copied.get(name) && depth >= copied.get(name) - inDoubt.getOrDefault(name, 0L);
  }

  private long depthAtOpening(String name) throws Exception {
    Destination loaded =
        broker.service.getRegionBroker().getDestinationMap().get(Destinations.parse(name));
    if (loaded == null) {
      return 0;
    }
    DestinationStatistics counts = loaded.getDestinationStatistics();
    long sent = counts.getEnqueues().getCount();
    if (!Destinations.isTopic(name)) {
      return counts.getMessages().getCount() + counts.getDequeues().getCount() - sent;
    }
    // A topic's statistics do not say how its store has changed, only by how much it may have.
    long stored = loaded.getMessageStore().getMessageCount();
    long expired = counts.getExpired().getCount();
    return Math.max(stored - sent, Math.min(stored + expired, copied.get(name)));
  }

  private String logIn() throws Exception {
    Optional<String> user = request.find(ClientLogin.USER);
    client = new TrialClient(broker.address());
    try {
      client.logIn(request, user.isEmpty() ? broker.trustedClientId : UUID.randomUUID().toString());
    } catch (Refusal refusal) {
      throw new Refusal(
          "the broker refuses the login of "
              + user.orElse("a client")
              + ": "
              + refusal.getMessage());
    }
    return user.map(name -> "user " + name + " can log in")
        .orElse("NOT tried; give the application's login with --user");
  }

  private String sendAndConsume() throws Exception {
    List<String> failures = new ArrayList<>();
    for (String queue : queuesToTry()) {
      try {
        client.send(Destinations.parse(queue));
        client.consume(Destinations.parse(queue));
        return "on the copy of " + queue;
      } catch (Refusal refusal) {
        failures.add(queue + ": " + refusal.getMessage());
      }
    }
    String others =
        failures.size() > 1 ? "; no other queue works either, so name one with --queue" : "";
    throw new Refusal(failures.get(0) + others);
  }

  private String checkIncludedFiles() throws IOException {
    for (Resource file : broker.includedFiles) {
      if (file.lastModified() > Long.parseLong(request.fields.get(Rehearsal.LOADED_AT))) {
        throw new Refusal(file.getFilename() + Rehearsal.HAS_CHANGED);
      }
    }
    return "none has changed since the standby started";
  }

  /** The deepest queues come first, as their first message is one of the application's. */
  private List<String> queuesToTry() throws Refusal {
    Optional<String> named = request.find(Rehearse.QUEUE);
    if (named.isPresent()) {
      return List.of(Destinations.QUEUE + named.get());
    }
    Stream<String> existing =
        copied.keySet().stream()
            .filter(name -> !Destinations.isTopic(name))
            .sorted(Comparator.comparing(copied::get, Comparator.reverseOrder()))
            .limit(MAX_QUEUES_TRIED);
    return Stream.concat(existing, Stream.of(OWN_QUEUE)).collect(Collectors.toList());
  }
}

package io.mqtwin.plugin.rehearsal;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.RehearsalProgress;
import io.mqtwin.plugin.format.Protocol.Rehearse;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.gate.Gate;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Path;
import java.util.UUID;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.util.IOHelper;

/** Answers the requests {@code rehearse} and {@code try-login}. One rehearsal runs at a time. */
public final class Rehearsals {
  private final Site site;
  private final Gate gate;
  private final BrokerService service;
  private final BrokerXmlFile xml;
  private final long minFreeBytes;
  private Rehearsal newest;

  public Rehearsals(
      Site site, Gate gate, BrokerService service, long minFreeBytes, long xmlLoadedAtMillis) {
    this.site = site;
    this.gate = gate;
    this.service = service;
    this.minFreeBytes = minFreeBytes;
    xml = new BrokerXmlFile(service, xmlLoadedAtMillis);
  }

  /** See {@link BrokerXmlFile#remember}. */
  public void rememberXml() {
    xml.remember();
  }

  /**
   * Deletes what a power cut in a rehearsal has left. Call once the broker has its store's lock.
   */
  public void cleanUp() {
    IOHelper.delete(scratch().toFile());
  }

  public synchronized Request answer(Request request) throws IOException {
    String token = request.get(Rehearse.TOKEN);
    if (newest == null || !newest.token.equals(token)) {
      if (!request.get(Rehearse.BEGINS)) {
        throw new Refusal("its broker has restarted since the rehearsal began");
      }
      refuseUnlessReady();
      newest = new Rehearsal(token, site, gate, xml, request, scratch(), minFreeBytes);
      newest.start();
    }
    boolean ended = newest.hasEnded(); // first, so that an ended rehearsal has all its stages
    return new Fields().put(RehearsalProgress.ENDED, ended).withVerb(Outcome.DONE, newest.stages());
  }

  public void tryLogin(Request request) throws Refusal {
    URI broker = URI.create(service.getVmConnectorURI() + "?create=false");
    if (!gate.isServing()) {
      throw new Refusal("this site is closed to clients");
    }
    try (TrialClient client = new TrialClient(broker)) {
      client.logIn(request, "mqtwin-drill-" + UUID.randomUUID());
    } catch (Exception failure) {
      throw new Refusal(Stages.causeOf(failure));
    }
  }

  private void refuseUnlessReady() throws IOException {
    SiteState state = site.recorder().state();
    if (state.role != Role.STANDBY) {
      throw new Refusal("this site is " + state.role.word + ", and only a standby can rehearse");
    }
    if (state.has(SiteState.LOADING_SEED) || state.position(SiteState.POSITION).epoch == 0) {
      throw new Refusal("it does not have its seed yet; run `mqtwin wait`");
    }
    if (newest != null && !newest.hasEnded()) {
      throw new Refusal("another rehearsal is under way; let it end");
    }
  }

  private Path scratch() {
    return service
        .getDataDirectoryFile()
        .toPath()
        .resolve("mqtwin-rehearsal-" + site.name)
        .toAbsolutePath();
  }
}

package io.mqtwin.plugin.control;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.delete;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.rig.CapturedFrames;
import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.rig.CrashPoint;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.rig.Workload;
import io.mqtwin.plugin.site.Primary;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.site.Standby;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/**
 * A change of role is durable before it is answered, leaves the old role or the new one after a
 * crash at any write, keeps the clients' messages, and can be repeated.
 */
final class RoleChangesTest {
  /** Something that the command line asks of a site. */
  private interface Change {
    void make(RoleChanges roles) throws Exception;
  }

  private final List<EmbeddedSite> started = new ArrayList<>();

  @AfterEach
  void stopBrokers() throws Exception {
    for (EmbeddedSite site : started) {
      site.stop();
    }
    started.clear();
  }

  @Test
  void anOrdinaryBrokerBecomesAPrimaryTogetherWithTheFirstFrameOfItsSeed() throws Exception {
    Change enable = roles -> roles.promote(promotion(1, "0:0", true));

    checkEveryCrash(ordinary(), enable, "unassigned in epoch 0", "primary in epoch 1");
  }

  @Test
  void aStandbyIsPromoted() throws Exception {
    MemoryStore standby = standby();
    Request promotion = promotion(2, positionOf(standby), false);

    checkEveryCrash(
        standby, roles -> roles.promote(promotion), "standby in epoch 1", "primary in epoch 2");
  }

  @Test
  void aPrimaryBeginsANewEpochWithASeed() throws Exception {
    Change reseed = roles -> roles.promote(promotion(2, "0:0", true));

    checkEveryCrash(primary(), reseed, "primary in epoch 1", "primary in epoch 2");
  }

  @Test
  void aPrimaryIsFenced() throws Exception {
    checkEveryCrash(
        primary(), roles -> roles.fence(1, true), "primary in epoch 1", "fenced in epoch 1");
  }

  @Test
  void aFencedSiteBecomesAStandbyAtItsOwnPosition() throws Exception {
    MemoryStore fenced = fenced();
    Request request = request("at", positionOf(fenced));

    checkEveryCrash(
        fenced, roles -> roles.standDown(request), "fenced in epoch 1", "standby in epoch 1");
  }

  @Test
  void aFencedSiteBecomesAStandbyThatWaitsForASeed() throws Exception {
    checkEveryCrash(
        fenced(), roles -> roles.standBy(request()), "fenced in epoch 1", "standby in epoch 0");
  }

  @Test
  void aPrimaryIsReleasedFromItsGroup() throws Exception {
    checkEveryCrash(
        primary(), roles -> roles.release(false), "primary in epoch 1", "unassigned in epoch 0");
  }

  @Test
  void aPromotedSiteServesAndAFencedOneTakesNoMoreWork() throws Exception {
    MemoryStore standby = standby();
    EmbeddedSite east = start(standby);
    east.roles.promote(promotion(2, positionOf(standby), false));
    assertTrue(east.gate.isServing());

    east.roles.fence(2, false);

    assertFalse(east.gate.isServing());
    assertTrue(east.lease.hasLapsed());
    assertThrows(Refusal.class, () -> east.site.change(delete(Workload.ORDERS)));
    assertRefused(east, roles -> roles.promote(promotion(3, positionOf(standby), true)));
  }

  @Test
  void aRestartedPrimaryOpensOnlyOnceItsLeaseIsRenewed() throws Exception {
    EmbeddedSite east = start(primary());

    east.roles.openIfVouchedFor(1);
    assertFalse(east.gate.isServing());
    east.lease.renewFromLog(east.lease.clock());
    east.roles.openIfVouchedFor(1);
    assertTrue(east.gate.isServing());
  }

  @Test
  void aPrimaryRefusesChangesThatCouldLoseItsCommits() throws Exception {
    EmbeddedSite east = start(primary());
    String position = positionOf(east.store);

    assertRefused(east, roles -> roles.standBy(request()));
    assertRefused(east, roles -> roles.standDown(request("at", position)));
    assertRefused(east, roles -> roles.promote(promotion(2, position, false)));
    assertRefused(east, roles -> roles.fence(2, true));
    assertRefused(start(fenced()), roles -> roles.standDown(request("at", "1:1")));
  }

  @Test
  void aStandbyIsNotPromotedOnAStalePlanOrInTheMiddleOfARange() throws Exception {
    EmbeddedSite east = start(standby());
    String position = positionOf(east.store);

    assertRefused(east, roles -> roles.promote(promotion(2, "1:1", false)));
    assertRefused(east, roles -> roles.promote(promotion(1, position, false)));
    east.site.updateState(state -> state.with(SiteState.DIRTY_UNTIL, "1:1000"));
    assertRefused(east, roles -> roles.promote(promotion(2, position, false)));
    assertRefused(east, roles -> roles.release(false));
  }

  @Test
  void aStandbyIsNotPromotedWhileItsPromiseMayStillBeReliedOn() throws Exception {
    EmbeddedSite east = start(standby());
    Request promotion = promotion(2, positionOf(east.store), false);
    promotion.fields.put("outwait_ms", "3600000");

    assertRefused(east, roles -> roles.promote(promotion));
  }

  @Test
  void aStandbyThatHasWithdrawnPromisesNothingEvenAfterACrash() throws Exception {
    EmbeddedSite east = start(standby());
    assertEquals("done", east.promises.answer(request("epoch", "1")).verb);

    east.roles.withdraw(3);

    EmbeddedSite restarted = start(east.store.reopen());
    assertEquals("refused", restarted.promises.answer(request("epoch", "1")).verb);
    assertRefused(restarted, roles -> roles.promote(promotion(2, positionOf(east.store), false)));
  }

  private void checkEveryCrash(MemoryStore initial, Change change, String before, String after)
      throws IOException {
    List<String> messages = Contents.of(initial);
    CrashPoint.forEach(
        1,
        point -> {
          MemoryStore store = initial.reopen(point);
          boolean wasAnswered = false;
          try {
            change.make(start(store).roles);
            wasAnswered = true;
          } catch (IOException failure) {
            assertTrue(point.wasReached(), "failed without a crash: " + failure);
          }

          MemoryStore crashed = store.reopen();
          String found = roleOf(storedState(crashed));
          assertTrue(found.equals(after) || (found.equals(before) && !wasAnswered), found);
          EmbeddedSite restarted = start(crashed);
          assertEquals(restarted.state().role == Role.UNASSIGNED, restarted.gate.isServing());
          assertOutboxFitsRole(restarted);

          change.make(restarted.roles);
          assertEquals(after, roleOf(restarted.state()));
          assertOutboxFitsRole(restarted);
          assertEquals(messages, Contents.of(restarted.store));
          stopBrokers();
        });
  }

  /** A site that leads or led an epoch has every frame of it, and no frame of any other. */
  private static void assertOutboxFitsRole(EmbeddedSite site) throws Exception {
    site.site.committer().runAlone(() -> assertOutboxFitsRole(site.store, site.site.recorder()));
  }

  private static void assertOutboxFitsRole(MemoryStore store, Recorder recorder) {
    SiteState state = recorder.state();
    Set<String> outboxes = store.destinations();
    outboxes.removeIf(name -> !name.startsWith(Destinations.OUTBOX));
    if (state.role == Role.PRIMARY || state.role == Role.FENCED) {
      outboxes.remove(Destinations.OUTBOX + recorder.outbox().epoch);
      assertDoesNotThrow(() -> new CapturedFrames().fetchFrom(recorder.outbox()));
    }
    assertEquals(Set.of(), outboxes);
  }

  private static void assertRefused(EmbeddedSite site, Change change) throws IOException {
    String before = roleOf(site.state());
    assertThrows(Refusal.class, () -> change.make(site.roles));
    assertEquals(before, roleOf(storedState(site.store)));
  }

  private EmbeddedSite start(MemoryStore store) throws Exception {
    EmbeddedSite site = new EmbeddedSite(store);
    started.add(site);
    return site;
  }

  private static MemoryStore ordinary() throws IOException {
    return new Workload(1, 2).initialStore();
  }

  /** Has two commits that Kafka lacks. */
  private static MemoryStore primary() throws IOException {
    Primary primary = Primary.unseeded(ordinary(), "");
    primary.perform(List.of(add(Workload.ORDERS, 1001)));
    primary.perform(List.of(add(Workload.ORDERS, 1002)));
    return primary.store;
  }

  private static MemoryStore fenced() throws IOException {
    Primary primary = new Primary(primary());
    primary.recorder.save(primary.recorder.state().with(SiteState.ROLE, Role.FENCED.word));
    return primary.store;
  }

  private static MemoryStore standby() throws Exception {
    CapturedFrames kafka = new CapturedFrames();
    Primary.seeding(ordinary(), "").finishSeed(kafka);
    Standby standby = Standby.joining(new MemoryStore());
    standby.advance(kafka, kafka.end(), kafka.end());
    standby.recorder.save(standby.recorder.state().with(SiteState.SITE, "east"));
    return standby.store;
  }

  /** What a start would find after a crash now. */
  private static SiteState storedState(MemoryStore store) throws IOException {
    return new Standby(store.reopen()).recorder.state();
  }

  private static String roleOf(SiteState state) {
    return state.role.word + " in epoch " + state.position(SiteState.POSITION).epoch;
  }

  private static String positionOf(MemoryStore store) throws IOException {
    return storedState(store).position(SiteState.POSITION).toString();
  }

  private static Request promotion(long epoch, String at, boolean seeded) {
    Request promotion = request("at", at);
    promotion.fields.put("epoch", "" + epoch);
    promotion.fields.put("seeded", "" + seeded);
    promotion.fields.put("hash", Base64.getEncoder().encodeToString(new byte[32]));
    promotion.fields.put("bookmark", "");
    promotion.fields.put("scope", "");
    return promotion;
  }

  private static Request request(String field, String value) {
    Request request = request();
    request.fields.put(field, value);
    return request;
  }

  private static Request request() {
    return new Request("test", new HashMap<>(Map.of("group", Primary.GROUP)), List.of());
  }
}

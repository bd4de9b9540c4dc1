package io.mqtwin.plugin.lease;

import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.rig.Keys;
import io.mqtwin.plugin.rig.MemoryStore;
import io.mqtwin.plugin.site.FailoverTerms;
import io.mqtwin.plugin.site.Primary;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import org.apache.activemq.broker.BrokerService;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** What renews a primary's lease, and what must not. */
final class LeaseTest {
  /** Never runs out during a test. */
  private static final long LONG_MILLIS = 3_600_000;

  /** A test that needs an old reading sleeps for longer than this. */
  private static final long SHORT_MILLIS = 20;

  private Site site;
  private Promises promises;
  private Lease lease;

  @AfterEach
  void stop() throws InterruptedException {
    site.stop();
  }

  @Test
  void aPrimaryStartsWithoutItsLeaseAndKafkaRenewsIt() throws IOException {
    startPrimary(LONG_MILLIS, "west");
    assertTrue(lease.hasLapsed());

    lease.renewFromLog(lease.clock());

    assertFalse(lease.hasLapsed());
  }

  @Test
  void promisesRenewTheLeaseOnlyWhenEveryMemberHasMadeOne() throws IOException {
    startPrimary(LONG_MILLIS, "north,west");

    lease.recordPromise("west", lease.now());
    lease.recordPromise("stranger", lease.now());
    assertTrue(lease.hasLapsed());
    lease.recordPromise("north", lease.now());
    assertFalse(lease.hasLapsed());
  }

  @Test
  void aRenewalCountsFromItsRequestSoALateAnswerExtendsNothing() throws Exception {
    startPrimary(SHORT_MILLIS, "north,west");
    String reading = lease.clock();
    long askedAt = lease.now();
    Thread.sleep(2 * SHORT_MILLIS);

    lease.renewFromLog(reading);
    lease.recordPromise("west", askedAt);
    lease.recordPromise("north", lease.now());

    assertTrue(lease.hasLapsed());
  }

  @Test
  void aClockReadingFromAnotherStartOfTheBrokerRenewsNothing() throws IOException {
    startPrimary(LONG_MILLIS, "west");

    lease.renewFromLog(new Lease(site, promises).clock());

    assertTrue(lease.hasLapsed());
  }

  @Test
  void aLaterEpochEndsTheLeaseWhateverRenewedIt() throws IOException {
    startPrimary(LONG_MILLIS, "west");
    lease.renewFromLog(lease.clock());
    lease.suspend();

    promises.learnOf(1);
    assertFalse(lease.hasLapsed());
    promises.learnOf(2);
    assertTrue(lease.hasLapsed());
  }

  @Test
  void anOperatorsSuspensionLastsUntilTheNextRenewal() throws Exception {
    startPrimary(SHORT_MILLIS, "west");

    lease.suspend();
    Thread.sleep(2 * SHORT_MILLIS);
    assertFalse(lease.hasLapsed());
    lease.renewFromLog(lease.clock());
    Thread.sleep(2 * SHORT_MILLIS);
    assertTrue(lease.hasLapsed());
  }

  @Test
  void aPrimaryThatNoSiteCouldReplaceNeedsNoRenewal() throws IOException {
    startPrimary(LONG_MILLIS, "");

    assertFalse(lease.hasLapsed());
  }

  @Test
  void anEndedLeaseRefusesItsWaitersAndCannotBeRenewed() throws IOException {
    startPrimary(LONG_MILLIS, "west");

    lease.end();
    lease.renewFromLog(lease.clock());

    assertThrows(Refusal.class, lease::awaitValid);
  }

  private void startPrimary(long leaseMillis, String members) throws IOException {
    Map<String, String> fields = Map.of("lease_ms", "" + leaseMillis, "members", members);
    MemoryStore store = new MemoryStore();
    SiteState state =
        FailoverTerms.begin(Primary.FIRST_STATE, new Request("promote", fields, List.of()));
    new Primary(store).recorder.beginRole(state, false);
    site = new Site("east", store, Keys.NONE, new BrokerService());
    site.recorder();
    promises = new Promises(site);
    lease = new Lease(site, promises);
  }
}

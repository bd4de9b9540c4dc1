package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.BriefState;
import io.mqtwin.plugin.format.Protocol.ChangeTerms;
import io.mqtwin.plugin.format.Protocol.Login;
import io.mqtwin.plugin.format.Protocol.NewTerms;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import java.util.Arrays;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;

/**
 * The settings of a primary that a failover relies on to avoid split brain: the length of its
 * lease, and the members, which are the sites that may be promoted. They are stored in the
 * primary's state.
 *
 * <p>A failover reads the terms from the Kafka log, and capture writes a change there only after
 * the primary has stored it. Until capture reports that write, the primary needs the promises of
 * both the old and the new members. So the primary always asks every site that a failover could
 * promote.
 */
public final class FailoverTerms {
  private static final String LEASE_MILLIS = "lease_ms";
  private static final String MEMBERS = "members";
  private static final String NEEDED = "needed_promises";
  private static final String VERSION = "terms_version";
  private static final String LOGGED = "terms_logged";
  private static final String ADDRESSES = "peer.";
  private static final String TOKEN = "token.";

  public final String group;

  /** The epoch in which this site is the primary; 0 if the site is not a primary. */
  public final long epoch;

  /** The length of the lease; 0 if there is no lease. */
  public final long leaseMillis;

  /**
   * The sites that must all promise in order to renew the lease. Null while the Kafka log names no
   * members: any site could then be promoted, so promises cannot renew the lease.
   */
  public final Set<String> needed;

  /**
   * By name, the other sites whose addresses the primary knows, whether or not they are members.
   */
  public final Map<String, Peer> peers = new TreeMap<>();

  FailoverTerms(SiteState state) {
    boolean isPrimary = state.role == Role.PRIMARY;
    group = state.text(SiteState.GROUP);
    epoch = isPrimary ? state.position(SiteState.POSITION).epoch : 0;
    leaseMillis = isPrimary ? state.number(LEASE_MILLIS) : 0;
    needed = state.has(NEEDED) ? names(state.text(NEEDED)) : null;
    state.fields.forEach(
        (key, addresses) -> {
          if (isPrimary && key.startsWith(ADDRESSES)) {
            String name = key.substring(ADDRESSES.length());
            peers.put(name, new Peer(name, addresses, state.text(TOKEN + name)));
          }
        });
  }

  /** True if the primary needs a valid lease to serve: it has one, and could be replaced. */
  public boolean leaseApplies() {
    return leaseMillis > 0 && (needed == null || !needed.isEmpty());
  }

  /** Adds to a new primary's state the terms that the seal before its epoch has put in Kafka. */
  public static SiteState begin(SiteState state, Request promote) throws Refusal {
    SiteState next =
        withPeers(withLease(state, promote), promote)
            .withIfGiven(MEMBERS, promote.find(NewTerms.MEMBERS));
    return next.has(MEMBERS) ? next.with(NEEDED, next.text(MEMBERS)) : next;
  }

  /**
   * Returns the state with the next version of the terms. Refuses a request that was based on
   * another version than the current one.
   */
  public static SiteState change(SiteState state, Request request) throws Refusal {
    long version = state.number(VERSION);
    if (request.find(ChangeTerms.TERMS_VERSION).orElse(version) != version) {
      throw new Refusal("its terms were changed meanwhile; try again");
    }
    // A failover may rely on the lease length that is in Kafka, so a lease once set is not changed.
    SiteState next = state.number(LEASE_MILLIS) == 0 ? withLease(state, request) : state;
    next = next.withIfGiven(MEMBERS, request.find(NewTerms.MEMBERS)).plus(VERSION, 1);
    // While Kafka shows a lease and no members, a failover assumes that only Kafka renews it.
    boolean isLogOnly = !state.has(NEEDED) && state.number(LEASE_MILLIS) > 0;
    if (isLogOnly || !next.has(MEMBERS)) {
      return next;
    }
    Set<String> oldAndNewMembers = names(next.text(NEEDED));
    oldAndNewMembers.addAll(names(next.text(MEMBERS)));
    return next.with(NEEDED, String.join(",", oldAndNewMembers));
  }

  /**
   * Returns the state after capture has written that version of the terms to Kafka, and found no
   * seal before it. Former members are then no longer asked. An outdated version changes nothing.
   */
  public static SiteState logged(SiteState state, long version) {
    if (version != state.number(VERSION)) {
      return state;
    }
    SiteState next = state.with(LOGGED, version);
    Set<String> removed = names(state.text(NEEDED));
    removed.removeAll(names(state.text(MEMBERS)));
    for (String name : removed) {
      next = next.without(ADDRESSES + name).without(TOKEN + name);
    }
    return next.has(MEMBERS) ? next.with(NEEDED, next.text(MEMBERS)) : next;
  }

  /** Adds the request's peer addresses and tokens to the state. Those of other sites are kept. */
  public static SiteState withPeers(SiteState state, Request request) throws Refusal {
    SiteState next = state;
    for (String name : request.sitesWith(Login.ADDRESSES)) {
      next = next.with(ADDRESSES + name, request.get(Login.ADDRESSES.forSite(name)));
      next = next.with(TOKEN + name, request.get(Login.TOKEN.forSite(name)));
    }
    return next;
  }

  /** Adds the stored terms to a control reply, without the logins at other sites. */
  static void describe(SiteState state, Fields fields) {
    fields
        .put(BriefState.LEASE_MS, state.number(LEASE_MILLIS))
        .put(BriefState.MEMBERS, state.fields.get(MEMBERS))
        .put(BriefState.NEEDED_PROMISES, state.fields.get(NEEDED))
        .put(BriefState.TERMS_VERSION, state.number(VERSION))
        .put(BriefState.TERMS_LOGGED, state.number(LOGGED));
  }

  private static SiteState withLease(SiteState state, Request request) throws Refusal {
    return state.withIfGiven(LEASE_MILLIS, request.find(NewTerms.LEASE_MS));
  }

  private static Set<String> names(String list) {
    return Arrays.stream(list.split(","))
        .filter(name -> !name.isEmpty())
        .collect(Collectors.toCollection(TreeSet::new));
  }
}

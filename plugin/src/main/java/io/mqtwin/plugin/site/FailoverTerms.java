package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import java.util.Arrays;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;

/**
 * What a failover relies on in a primary: the length of its lease, and the members, which are the
 * sites that may be promoted. They are stored with the primary's state.
 *
 * <p>A failover learns the terms from the log, and capture writes a change there only after the
 * primary has stored it. Until capture reports that, the primary needs the promises of both the old
 * and the new members. So it always asks every site that the log would let be promoted.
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

  /** The epoch that the site leads; 0 if it leads none. */
  public final long epoch;

  /** 0 if there is no lease. */
  public final long leaseMillis;

  /** Whose promises renew the lease. Null while the log names no members, so any could be one. */
  public final Set<String> needed;

  /** The other sites that the primary can reach, members or not. */
  public final Map<String, Peer> peers = new TreeMap<>();

  FailoverTerms(SiteState state) {
    boolean leads = state.role == Role.PRIMARY;
    group = state.text(SiteState.GROUP);
    epoch = leads ? state.position(SiteState.POSITION).epoch : 0;
    leaseMillis = leads ? state.number(LEASE_MILLIS) : 0;
    needed = state.has(NEEDED) ? names(state.text(NEEDED)) : null;
    state.fields.forEach(
        (key, addresses) -> {
          if (leads && key.startsWith(ADDRESSES)) {
            String name = key.substring(ADDRESSES.length());
            peers.put(name, new Peer(name, addresses, state.text(TOKEN + name)));
          }
        });
  }

  /** False with no lease, and where no other site could be promoted. */
  public boolean leaseApplies() {
    return leaseMillis > 0 && (needed == null || !needed.isEmpty());
  }

  /** The state of a new primary, with the terms that its epoch's seal has put in the log. */
  public static SiteState begin(SiteState state, Request promote) throws Refusal {
    SiteState next = withPeers(withLease(state, promote), promote).withIfGiven(MEMBERS, promote);
    return next.has(MEMBERS) ? next.with(NEEDED, next.text(MEMBERS)) : next;
  }

  /** The next version of the terms. It refuses a request that was made for another version. */
  public static SiteState change(SiteState state, Request request) throws Refusal {
    if (request.fields.containsKey(VERSION) && request.number(VERSION) != state.number(VERSION)) {
      throw new Refusal("its terms were changed meanwhile; try again");
    }
    // A failover may be counting on the length that the log has, so only a first lease is taken.
    SiteState next = state.number(LEASE_MILLIS) == 0 ? withLease(state, request) : state;
    next = next.withIfGiven(MEMBERS, request).plus(VERSION, 1);
    // While the log has a lease and no members, a failover counts on the log alone to renew it.
    boolean isLogOnly = !state.has(NEEDED) && state.number(LEASE_MILLIS) > 0;
    if (isLogOnly || !next.has(MEMBERS)) {
      return next;
    }
    Set<String> both = names(next.text(NEEDED));
    both.addAll(names(next.text(MEMBERS)));
    return next.with(NEEDED, String.join(",", both));
  }

  /** The state once the log has a version of the terms, with no seal before it. */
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

  /** With the addresses and the tokens of a request. Those of other sites stay. */
  public static SiteState withPeers(SiteState state, Request request) {
    SiteState next = state;
    for (String key : request.fields.keySet()) {
      if (key.startsWith(ADDRESSES) || key.startsWith(TOKEN)) {
        next = next.withIfGiven(key, request);
      }
    }
    return next;
  }

  public static boolean isSecret(String key) {
    return key.startsWith(TOKEN);
  }

  private static SiteState withLease(SiteState state, Request request) throws Refusal {
    return request.fields.containsKey(LEASE_MILLIS)
        ? state.with(LEASE_MILLIS, request.number(LEASE_MILLIS))
        : state;
  }

  private static Set<String> names(String list) {
    return Arrays.stream(list.split(","))
        .filter(name -> !name.isEmpty())
        .collect(Collectors.toCollection(TreeSet::new));
  }
}

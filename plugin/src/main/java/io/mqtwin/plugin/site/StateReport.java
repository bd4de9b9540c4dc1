package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.Protocol.BriefState;
import java.util.Base64;

/**
 * The part of a control reply that comes from a site's stored state.
 *
 * <p>The store omits a key that has its initial value, whereas a reply always has every required
 * key. Only the keys named here leave the broker, so the stored tokens of other sites never do.
 */
public final class StateReport {
  private StateReport() {}

  public static Fields of(SiteState state) {
    boolean isSeeding = state.has(SiteState.SEED_AT) || state.has(SiteState.LOADING_SEED);
    Fields fields =
        new Fields()
            .put(BriefState.ROLE, state.role.word)
            .put(BriefState.GROUP, state.text(SiteState.GROUP))
            .put(BriefState.POSITION, state.position(SiteState.POSITION))
            .put(BriefState.HASH, state.head().hash)
            .put(BriefState.DIRTY_UNTIL, state.position(SiteState.DIRTY_UNTIL))
            .put(BriefState.CONFIRMED, state.number(SiteState.CONFIRMED))
            .put(BriefState.BOOKMARK, state.text(SiteState.BOOKMARK))
            .put(BriefState.BROKEN, state.text(SiteState.BROKEN))
            .put(BriefState.SEALED, state.has(SiteState.SEALED))
            .put(BriefState.SEEDING, isSeeding)
            .put(BriefState.SEED_AT, isSeeding ? state.text(SiteState.SEED_AT) : null)
            .put(BriefState.SCOPE, state.text(SiteState.SCOPE))
            .put(BriefState.MIXED_COMMITS, state.number(SiteState.MIXED_COMMITS))
            .put(BriefState.APPLIED_EVENTS, state.number(SiteState.APPLIED_EVENTS))
            .put(BriefState.UNKNOWN_REMOVES, state.number(SiteState.UNKNOWN_REMOVES))
            .put(BriefState.SUCCESSOR_EPOCH, state.number(SiteState.SUCCESSOR_EPOCH))
            .put(BriefState.NEWEST_EPOCH, state.number(SiteState.NEWEST_EPOCH))
            .put(BriefState.OWED_SEAL, Base64.getDecoder().decode(state.text(SiteState.OWED_SEAL)))
            .put(BriefState.BLOB_DESTINATION, state.text(SiteState.BLOBS))
            .put(BriefState.UNANNOUNCED, state.fields.get(SiteState.UNANNOUNCED))
            .putRulesOf(state.fields);
    FailoverTerms.describe(state, fields);
    return fields;
  }
}

package io.mqtwin.plugin.site;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Position;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.store.InternalRecords;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.Base64;
import java.util.Collections;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;

/**
 * What a site keeps across restarts: its role, position, safeguards and more, as an immutable map
 * of text. The map is stored as one internal record, which is replaced in the same transaction as
 * the changes that it describes.
 *
 * <p>The constants are keys of that map. Their text is in brokers' stores, so it must not change.
 */
public final class SiteState {
  public static final String ROLE = "role";
  public static final String GROUP = "group";
  public static final String SITE = "site";

  /** The newest event that a primary has committed, or that a standby has applied. */
  public static final String POSITION = "position";

  /** A Kafka offset before which the log contains no seal of the site's epoch. */
  public static final String BOOKMARK = "bookmark";

  /** Why the store may have changed without events. Present until the site is reseeded. */
  public static final String BROKEN = "broken";

  /** The position that a standby must reach before it may be promoted. */
  public static final String DIRTY_UNTIL = "dirty_until";

  /** The sequence up to which Kafka has confirmed a primary's frames. */
  static final String CONFIRMED = "confirmed";

  /** Present while a primary writes a seed: the destination that is being copied. */
  public static final String SEED_AT = "seed_at";

  /** Present on a fenced site that knows that its epoch has been ended. */
  public static final String SEALED = "sealed";

  /** The patterns of the replicated destinations. */
  public static final String SCOPE = "scope";

  /**
   * The newest epoch that the site knows of. The site gives no promise to the primary of an earlier
   * epoch, and cannot be promoted into one.
   */
  public static final String NEWEST_EPOCH = "newest_epoch";

  /** On a former primary: the epoch that followed its own, of which it may have no event yet. */
  public static final String SUCCESSOR_EPOCH = "successor_epoch";

  /** The seal that began this epoch, if the failover could not write it to Kafka. */
  public static final String OWED_SEAL = "owed_seal";

  /** Present from a purge of the outbox until the next epoch. Nothing is recorded meanwhile. */
  static final String PURGED = "purged";

  /** Present while a standby has applied the start of a seed, and not yet its end. */
  public static final String LOADING_SEED = "loading_seed";

  /** On a fenced site whose stranded commits are being undone: the rejoin, and its last part. */
  public static final String REWIND = "rewind";

  public static final String APPLIED_EVENTS = "applied_events";
  public static final String UNKNOWN_REMOVES = "unknown_removes";

  /** How many commits changed both replicated and unreplicated destinations. */
  static final String MIXED_COMMITS = "mixed_commits";

  /** Present on a former standby until it has loaded the replicated scheduled messages. */
  public static final String INHERIT_SCHEDULES = "inherit_jobs";

  /** A hash of the policies in the site's XML, as of its last start. */
  public static final String XML_POLICIES = "xml_policies";

  /** A hash of the group's policies as they were when the site's XML was edited. */
  public static final String EDITED_OVER = "edited_over";

  /**
   * The last replicated destination that received a blob message, whose content is not replicated.
   */
  public static final String BLOBS = "blobs";

  /** On a primary: the change that promoted it, until the hooks for that have run. */
  public static final String UNANNOUNCED = "unannounced";

  /** Present on a primary from a failover that left it no standby, until one has caught up. */
  public static final String LACKS_STANDBY = "lacks_standby";

  /** When a pause of automatic failover ends, in milliseconds since 1970. */
  public static final String PAUSED_UNTIL = "paused_until";

  /** On a standby: why the watchers must leave a failover to an operator. */
  public static final String RISK = "risk";

  /** On a standby: the key of the newest body that it has applied, if that was encrypted. */
  public static final String LAST_KEY = "last_key";

  private static final String FORMAT = "format";
  private static final String PLAIN_FORMAT = "1";

  /** A plugin that would overlook the outlines after this state refuses it. */
  private static final String OUTLINING_FORMAT = "2";

  private static final String HASH = "hash";
  private static final String TIME = "time";

  public static final SiteState BLANK =
      new SiteState(Map.of(FORMAT, PLAIN_FORMAT, ROLE, Role.UNASSIGNED.word));

  public final Map<String, String> fields;
  public final Role role;

  private SiteState(Map<String, String> fields) {
    this.fields = Collections.unmodifiableMap(fields);
    role = Role.valueOf(fields.get(ROLE).toUpperCase(Locale.ROOT));
  }

  static SiteState load(Store store) throws IOException {
    byte[] content = InternalRecords.only(store, Destinations.STATE);
    if (content == null) {
      return BLANK;
    }
    Map<String, String> fields = new AvroReader(content, 0).map();
    if (!List.of(PLAIN_FORMAT, OUTLINING_FORMAT).contains(fields.getOrDefault(FORMAT, ""))) {
      throw new Refusal("a newer mqtwin plugin wrote this store; install that version");
    }
    return new SiteState(fields);
  }

  void write(Store store, Store.Batch batch) throws IOException {
    InternalRecords.replace(
        store, batch, Destinations.STATE, new AvroWriter(512).map(fields).toBytes());
  }

  /** True if frames may follow this state as outlines. See {@link Outlines}. */
  boolean allowsOutlines() {
    return text(FORMAT).equals(OUTLINING_FORMAT);
  }

  SiteState allowingOutlines(boolean allows) {
    return allows == allowsOutlines()
        ? this
        : with(FORMAT, allows ? OUTLINING_FORMAT : PLAIN_FORMAT);
  }

  public SiteState with(String key, Object value) {
    Map<String, String> changed = new TreeMap<>(fields);
    changed.put(key, value.toString());
    return new SiteState(changed);
  }

  public SiteState withIfGiven(String key, Optional<?> value) {
    return value.isPresent() ? with(key, value.get()) : this;
  }

  public SiteState without(String key) {
    Map<String, String> changed = new TreeMap<>(fields);
    changed.remove(key);
    return new SiteState(changed);
  }

  /** A copy that takes these keys from another state, where that state has them. */
  public SiteState keeping(SiteState other, String... keys) {
    SiteState kept = this;
    for (String key : keys) {
      kept = other.has(key) ? kept.with(key, other.text(key)) : kept;
    }
    return kept;
  }

  public SiteState plus(String counter, long more) {
    return more == 0 ? this : with(counter, number(counter) + more);
  }

  public SiteState with(Frame.Head head) {
    return with(POSITION, head.position)
        .with(HASH, Base64.getEncoder().encodeToString(head.hash))
        .with(TIME, head.time);
  }

  Frame.Head head() {
    return new Frame.Head(position(POSITION), Base64.getDecoder().decode(text(HASH)), number(TIME));
  }

  /**
   * True while a standby is inside a range, where its store may be in a state that no primary had.
   */
  public boolean isDirty() {
    return position(POSITION).isBefore(position(DIRTY_UNTIL));
  }

  public boolean has(String key) {
    return fields.containsKey(key);
  }

  public String text(String key) {
    return fields.getOrDefault(key, "");
  }

  public long number(String key) {
    return has(key) ? Long.parseLong(text(key)) : 0;
  }

  public Position position(String key) {
    return has(key) ? Position.parse(text(key)) : Position.START;
  }
}

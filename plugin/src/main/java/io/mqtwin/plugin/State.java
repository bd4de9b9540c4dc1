package io.mqtwin.plugin;

import java.io.IOException;
import java.util.Base64;
import java.util.Collections;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;

/**
 * What a site remembers: one immutable map of text, stored as one note and replaced in the same
 * transaction as the changes that it describes.
 */
final class State {
  static final String ROLE = "role";
  static final String GROUP = "group";
  static final String SITE = "site";
  static final String POSITION = "position";
  static final String BOOKMARK = "bookmark";
  static final String BROKEN = "broken";
  static final String DIRTY_UNTIL = "dirty_until";
  static final String CONFIRMED = "confirmed";
  static final String SEED_AT = "seed_at";
  static final String SEALED = "sealed";
  static final String SCOPE = "scope";

  /** The site neither promises anything to the primary of an earlier epoch, nor begins one. */
  static final String NEWEST_EPOCH = "newest_epoch";

  /** The seal that began the epoch, if it could not be written to the log. */
  static final String OWED_SEAL = "owed_seal";

  /** Set from a purge of the outbox until the next epoch: nothing is recorded. */
  static final String PURGED = "purged";

  static final String LOADING_SEED = "loading_seed";
  static final String MIXED_COMMITS = "mixed_commits";

  /** Set from a standby's end until it has taken over the scheduled messages. */
  static final String INHERIT = "inherit_jobs";

  /** A hash of the policies in the site's XML, as of its last start. */
  static final String XML_POLICIES = "xml_policies";

  /** A hash of the group's policies as they were when the site's XML was edited. */
  static final String EDITED_OVER = "edited_over";

  /** The last replicated destination that got a blob message. */
  static final String BLOBS = "blobs";

  private static final String FORMAT = "format";
  private static final String HASH = "hash";
  private static final String TIME = "time";

  static final State BLANK = new State(Map.of(FORMAT, "1", ROLE, Role.UNASSIGNED.word));

  final Map<String, String> fields;
  final Role role;

  private State(Map<String, String> fields) {
    this.fields = Collections.unmodifiableMap(fields);
    role = Role.valueOf(fields.get(ROLE).toUpperCase(Locale.ROOT));
  }

  static State load(Store store) throws IOException {
    byte[] content = Notes.only(store, Destinations.STATE);
    if (content == null) {
      return BLANK;
    }
    Map<String, String> fields = new AvroReader(content, 0).map();
    if (!BLANK.text(FORMAT).equals(fields.get(FORMAT))) {
      throw new Refusal("a newer mqtwin plugin wrote this store; install that version");
    }
    return new State(fields);
  }

  void write(Store store, Store.Batch batch) throws IOException {
    Notes.replace(store, batch, Destinations.STATE, new AvroWriter(512).map(fields).toBytes());
  }

  State with(String key, Object value) {
    Map<String, String> changed = new TreeMap<>(fields);
    changed.put(key, value.toString());
    return new State(changed);
  }

  State withIfGiven(String key, Request request) {
    return request.fields.containsKey(key) ? with(key, request.fields.get(key)) : this;
  }

  State without(String key) {
    Map<String, String> changed = new TreeMap<>(fields);
    changed.remove(key);
    return new State(changed);
  }

  /** With some keys as another state has them. */
  State keeping(State other, String... keys) {
    State kept = this;
    for (String key : keys) {
      kept = other.has(key) ? kept.with(key, other.text(key)) : kept;
    }
    return kept;
  }

  State plus(String counter, long more) {
    return more == 0 ? this : with(counter, number(counter) + more);
  }

  State with(Frame.Head head) {
    return with(POSITION, head.position)
        .with(HASH, Base64.getEncoder().encodeToString(head.hash))
        .with(TIME, head.time);
  }

  Frame.Head head() {
    return new Frame.Head(position(POSITION), Base64.getDecoder().decode(text(HASH)), number(TIME));
  }

  /** True in the middle of a range, where a standby has a state that no primary had. */
  boolean isDirty() {
    return position(POSITION).isBefore(position(DIRTY_UNTIL));
  }

  boolean has(String key) {
    return fields.containsKey(key);
  }

  String text(String key) {
    return fields.getOrDefault(key, "");
  }

  long number(String key) {
    return has(key) ? Long.parseLong(text(key)) : 0;
  }

  Position position(String key) {
    return has(key) ? Position.parse(text(key)) : Position.START;
  }
}

package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.AvroReader;
import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Frame;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.site.Role;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.site.SiteState;
import io.mqtwin.plugin.store.InternalRecords;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The group's policies: a replicated note that the primary keeps equal to what it has in force.
 *
 * <p>A site that opens puts the note's policies in force, unless its own XML was edited after they
 * last changed. So the newest change wins, whichever site it was made on, and no clocks are
 * compared.
 */
public final class PolicyMirror {
  private static final Logger LOG = LoggerFactory.getLogger(PolicyMirror.class);
  private static final long NOTE = 1;

  /** A note without this key lacks the settings that have no getter. */
  private static final String WHOLE = "whole";

  // In a state that format 1 wrote: the hash of an XML that was overridden, and a due inheritance.
  private static final String OVERRIDDEN_XML = "overridden_xml";
  private static final String INHERIT_POLICIES = "inherit_policies";

  /** The policies that this site's XML sets. */
  public final Map<String, String> own;

  public final DestinationOverrides adjustments;
  private final Site site;
  private final Policies policies;

  /** The note as the site found it when it opened, unless its own XML was newer. */
  private Map<String, String> inherited;

  private Map<String, String> noted;
  private Map<String, String> tried;
  private volatile String trouble = "";

  PolicyMirror(Site site, Policies policies, DestinationOverrides adjustments) throws Refusal {
    this.site = site;
    this.policies = policies;
    this.adjustments = adjustments;
    own = policies.describe();
  }

  public String ownHash() {
    return hash(own);
  }

  /** Why the site cannot put the group's policies in force; or nothing. */
  public String trouble() {
    return trouble;
  }

  /** The group's policies, without what was set on single destinations. Null if it has none yet. */
  public Map<String, String> groups() throws IOException {
    return configured(readNote());
  }

  /** True if the site's own XML takes the place of those when the site opens. */
  public boolean isNewerThan(Map<String, String> groups) throws IOException {
    return groups != null
        && site.recorder().state().text(SiteState.EDITED_OVER).equals(hash(groups));
  }

  /** Call at each start of the broker, in any role. */
  synchronized void noticeEdit() throws IOException {
    SiteState state = site.recorder().state();
    if (state.role == Role.UNASSIGNED || state.text(SiteState.XML_POLICIES).equals(ownHash())) {
      return;
    }
    boolean isEdited =
        state.has(SiteState.XML_POLICIES)
            || !(state.role == Role.STANDBY
                || state.has(INHERIT_POLICIES)
                || state.has(OVERRIDDEN_XML));
    Map<String, String> groups = groups();
    site.remember(
        current -> {
          SiteState next =
              current.with(SiteState.XML_POLICIES, ownHash()).without(SiteState.EDITED_OVER);
          boolean isNewer = isEdited && groups != null && !groups.equals(own);
          next = isNewer ? next.with(SiteState.EDITED_OVER, hash(groups)) : next;
          return next.without(OVERRIDDEN_XML).without(INHERIT_POLICIES);
        });
  }

  /** For a site that has not opened: finds out ahead what its opening will do. */
  synchronized void lookAhead() throws IOException {
    Map<String, String> groups = groups();
    if (groups == null || groups.equals(tried)) {
      return;
    }
    if (isNewerThan(groups)) {
      trouble = "";
    } else {
      if (site.recorder().state().has(SiteState.EDITED_OVER) && !groups.equals(own)) {
        LOG.warn(
            "mqtwin: the group's policies changed after the XML of site {} was edited, and replace"
                + " those in it; see `mqtwin check`",
            site.name);
      }
      forgetEdit();
      make(groups);
    }
    tried = groups;
  }

  /** Call before any destination is loaded. */
  synchronized void beforeOpen() throws IOException {
    Map<String, String> note = readNote();
    Map<String, String> groups = configured(note);
    trouble = "";
    if (isNewerThan(groups)) {
      List<String> dropped = new ArrayList<>(note.keySet());
      dropped.removeAll(groups.keySet());
      LOG.info(
          "mqtwin: site {} uses the policies in its edited XML, which end these JMX settings: {}",
          site.name,
          dropped);
      return;
    }
    inherited = note;
    if (groups == null || groups.equals(own)) {
      return;
    }
    Policies.Made made = make(groups);
    if (made == null) {
      LOG.error("mqtwin: site {} keeps its own policies, not the group's: {}", site.name, trouble);
    } else {
      policies.putInForce(made);
      LOG.info("mqtwin: site {} uses the group's policies, not those in its XML", site.name);
    }
  }

  synchronized void afterOpen() {
    if (inherited != null) {
      adjustments.apply(inherited);
    }
  }

  /** Brings the note up to date. Policies that this site could not make stay in it. */
  synchronized void note() throws IOException {
    Map<String, String> now = trouble.isEmpty() ? policies.describe() : configured(inherited);
    adjustments.write(now);
    noted = noted == null ? readNote() : noted;
    if (!now.equals(noted)) {
      Map<String, String> marked = new TreeMap<>(now);
      marked.put(WHOLE, "true");
      site.putNote(Destinations.POLICIES, NOTE, new AvroWriter(1024).map(marked).toBytes());
      noted = now;
    }
    forgetEdit();
  }

  /** Call when the note may have been deleted. */
  synchronized void forgetNote() throws IOException {
    noted = readNote();
    trouble = noted == null ? "" : trouble;
  }

  private Policies.Made make(Map<String, String> groups) {
    try {
      Policies.Made made = policies.make(groups);
      trouble = "";
      return made;
    } catch (Refusal refusal) {
      trouble = refusal.getMessage();
      return null;
    }
  }

  private void forgetEdit() throws IOException {
    if (site.recorder().state().has(SiteState.EDITED_OVER)) {
      site.remember(state -> state.without(SiteState.EDITED_OVER));
    }
  }

  private Map<String, String> readNote() throws IOException {
    byte[] content = InternalRecords.read(site.store, Destinations.POLICIES, NOTE);
    if (content == null) {
      return null;
    }
    Map<String, String> note = new TreeMap<>(new AvroReader(content, 0).map());
    if (note.remove(WHOLE) == null) {
      Policies.fillIn(note, own);
    }
    return note;
  }

  private static Map<String, String> configured(Map<String, String> note) {
    if (note == null) {
      return null;
    }
    Map<String, String> configured = new TreeMap<>(note);
    configured.keySet().removeIf(DestinationOverrides::isOne);
    return configured;
  }

  private static String hash(Map<String, String> policies) {
    byte[] hash = Frame.sha256(new AvroWriter(1024).map(policies).toBytes(), 0);
    return Base64.getEncoder().encodeToString(hash);
  }
}

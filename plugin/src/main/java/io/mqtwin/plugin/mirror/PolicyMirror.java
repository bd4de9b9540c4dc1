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
 * Replicates destination policies, and decides whether a site that opens uses the group's policies
 * or those in its own XML.
 *
 * <p>Invariants:
 *
 * <ul>
 *   <li>The group's policies are one replicated internal record. The primary keeps it equal to the
 *       policies that it has in force, plus its {@link DestinationOverrides}.
 *   <li>The newest change wins, whichever site it was made on, and no clocks are compared. A site
 *       that starts with edited XML stores a hash of the group's policies as they are then. Its XML
 *       wins only while the group's policies still have that hash.
 *   <li>Policies are replaced only before any destination is loaded, and completely or not at all.
 * </ul>
 *
 * <p>The class errs toward serving. A site that cannot build the group's policies, for example
 * because it lacks a class, opens with its own and reports why in {@link #trouble}. It leaves the
 * group's policies in the record, so that the other sites do not lose them.
 */
public final class PolicyMirror {
  private static final Logger LOG = LoggerFactory.getLogger(PolicyMirror.class);
  private static final long RECORD_NUMBER = 1;

  /**
   * A record without this key is from an older release, and lacks the settings that have no getter.
   */
  private static final String WHOLE_KEY = "whole";

  // Keys of a site's state that only format 1 wrote. The first holds the hash of XML policies that
  // the group's overrode. The second means that the site had yet to take over the group's policies.
  private static final String OVERRIDDEN_XML = "overridden_xml";
  private static final String INHERIT_POLICIES = "inherit_policies";

  /** The policies that this site's XML sets. */
  public final Map<String, String> xmlPolicies;

  public final DestinationOverrides overrides;
  private final Site site;
  private final Policies policies;

  /** The record as it was when the site opened; null if there was none, or the site's XML won. */
  private Map<String, String> inherited;

  /** A cache of the record; null if it has not been read or does not exist. */
  private Map<String, String> recorded;

  /** The group's policies as {@link #checkAhead} last checked them. */
  private Map<String, String> lastChecked;

  private volatile String trouble = "";

  PolicyMirror(Site site, Policies policies, DestinationOverrides overrides) throws Refusal {
    this.site = site;
    this.policies = policies;
    this.overrides = overrides;
    xmlPolicies = policies.describe();
  }

  public String xmlHash() {
    return hash(xmlPolicies);
  }

  /** Why the site cannot put the group's policies in force; empty if it can. */
  public String trouble() {
    return trouble;
  }

  /**
   * The group's policies, without the overrides of single destinations; null if none are recorded
   * yet.
   */
  public Map<String, String> groupPolicies() throws IOException {
    return withoutOverrides(readRecord());
  }

  /**
   * True if this site's XML was edited after the group's policies last changed, and so replaces
   * them when the site opens.
   */
  public boolean isXmlNewerThan(Map<String, String> groupPolicies) throws IOException {
    return groupPolicies != null
        && site.recorder().state().text(SiteState.EDITED_OVER).equals(hash(groupPolicies));
  }

  /**
   * Finds out whether the policies in the XML have changed since the broker's last start, and
   * stores the result in the site's state. Call at each start, in any role.
   */
  synchronized void detectXmlEdit() throws IOException {
    SiteState state = site.recorder().state();
    if (state.role == Role.UNASSIGNED || state.text(SiteState.XML_POLICIES).equals(xmlHash())) {
      return;
    }
    // With no stored hash to compare, the XML counts as edited unless the site is a standby, or its
    // format 1 state shows that the group's policies were to replace the XML's.
    boolean isEdited =
        state.has(SiteState.XML_POLICIES)
            || !(state.role == Role.STANDBY
                || state.has(INHERIT_POLICIES)
                || state.has(OVERRIDDEN_XML));
    LOG.debug(
        "mqtwin: site {} starts with XML policies that it has not seen (counted as an edit: {})",
        site.name,
        isEdited);
    Map<String, String> groupPolicies = groupPolicies();
    site.updateState(
        current -> {
          SiteState next =
              current.with(SiteState.XML_POLICIES, xmlHash()).without(SiteState.EDITED_OVER);
          boolean isNewer = isEdited && groupPolicies != null && !groupPolicies.equals(xmlPolicies);
          next = isNewer ? next.with(SiteState.EDITED_OVER, hash(groupPolicies)) : next;
          return next.without(OVERRIDDEN_XML).without(INHERIT_POLICIES);
        });
  }

  /**
   * On a site that has not opened, checks whether it could build the group's policies, so that an
   * operator learns of a problem before a failover.
   */
  synchronized void checkAhead() throws IOException {
    Map<String, String> groupPolicies = groupPolicies();
    if (groupPolicies == null || groupPolicies.equals(lastChecked)) {
      return;
    }
    if (isXmlNewerThan(groupPolicies)) {
      trouble = "";
      LOG.debug(
          "mqtwin: site {} will use the policies in its XML, which are newer than the group's",
          site.name);
    } else {
      if (site.recorder().state().has(SiteState.EDITED_OVER)
          && !groupPolicies.equals(xmlPolicies)) {
        LOG.warn(
            "mqtwin: the group's policies changed after the XML of site {} was edited, and replace"
                + " those in it; see `mqtwin check`",
            site.name);
      }
      forgetXmlEdit();
      tryToBuild(groupPolicies);
    }
    lastChecked = groupPolicies;
  }

  /** Puts the winning policies in force. Call before any destination is loaded. */
  synchronized void beforeOpen() throws IOException {
    Map<String, String> record = readRecord();
    Map<String, String> groupPolicies = withoutOverrides(record);
    trouble = "";
    if (isXmlNewerThan(groupPolicies)) {
      List<String> dropped = new ArrayList<>(record.keySet());
      dropped.removeAll(groupPolicies.keySet());
      LOG.info(
          "mqtwin: site {} uses the policies in its edited XML, and drops these JMX settings: {}",
          site.name,
          dropped);
      return;
    }
    inherited = record;
    if (groupPolicies == null || groupPolicies.equals(xmlPolicies)) {
      LOG.debug(
          "mqtwin: site {} uses the policies in its XML, as the group's are {}",
          site.name,
          groupPolicies == null ? "not recorded yet" : "the same");
      return;
    }
    Policies.Built built = tryToBuild(groupPolicies);
    if (built == null) {
      LOG.error("mqtwin: site {} keeps its own policies, not the group's: {}", site.name, trouble);
    } else {
      policies.putInForce(built);
      LOG.info("mqtwin: site {} uses the group's policies, not those in its XML", site.name);
    }
  }

  synchronized void afterOpen() {
    if (inherited != null) {
      overrides.apply(inherited);
    }
  }

  /**
   * Brings the record up to date. If this site could not build the group's policies, they stay in
   * the record and only the overrides change.
   */
  synchronized void updateRecord() throws IOException {
    Map<String, String> now = trouble.isEmpty() ? policies.describe() : withoutOverrides(inherited);
    overrides.write(now);
    recorded = recorded == null ? readRecord() : recorded;
    if (!now.equals(recorded)) {
      LOG.debug("mqtwin: the policies in force on site {} become the group's", site.name);
      Map<String, String> marked = new TreeMap<>(now);
      marked.put(WHOLE_KEY, "true");
      site.putInternalRecord(
          Destinations.POLICIES, RECORD_NUMBER, new AvroWriter(1024).map(marked).toBytes());
      recorded = now;
    }
    forgetXmlEdit();
  }

  /** Reads the record from the store again. Call when it may have been deleted. */
  synchronized void reloadRecord() throws IOException {
    recorded = readRecord();
    trouble = recorded == null ? "" : trouble;
  }

  /** Returns null, and sets {@link #trouble}, if this broker cannot build the policies. */
  private Policies.Built tryToBuild(Map<String, String> groupPolicies) {
    try {
      Policies.Built built = policies.build(groupPolicies);
      trouble = "";
      return built;
    } catch (Refusal refusal) {
      trouble = refusal.getMessage();
      LOG.debug("mqtwin: site {} cannot build the group's policies: {}", site.name, trouble);
      return null;
    }
  }

  private void forgetXmlEdit() throws IOException {
    if (site.recorder().state().has(SiteState.EDITED_OVER)) {
      site.updateState(state -> state.without(SiteState.EDITED_OVER));
    }
  }

  private Map<String, String> readRecord() throws IOException {
    byte[] content = InternalRecords.read(site.store, Destinations.POLICIES, RECORD_NUMBER);
    if (content == null) {
      return null;
    }
    Map<String, String> record = new TreeMap<>(new AvroReader(content, 0).map());
    if (record.remove(WHOLE_KEY) == null) {
      Policies.fillIn(record, xmlPolicies);
    }
    return record;
  }

  private static Map<String, String> withoutOverrides(Map<String, String> record) {
    if (record == null) {
      return null;
    }
    Map<String, String> withoutOverrides = new TreeMap<>(record);
    withoutOverrides.keySet().removeIf(DestinationOverrides::isOverride);
    return withoutOverrides;
  }

  private static String hash(Map<String, String> policies) {
    byte[] hash = Frame.sha256(new AvroWriter(1024).map(policies).toBytes(), 0);
    return Base64.getEncoder().encodeToString(hash);
  }
}

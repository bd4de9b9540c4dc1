package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.activemq.command.Message;
import org.apache.activemq.filter.BooleanExpression;
import org.apache.activemq.filter.MessageEvaluationContext;
import org.apache.activemq.filter.NonCachedMessageEvaluationContext;
import org.apache.activemq.selector.SelectorParser;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Takes over, in one transaction, the tables as a broker without the plugin has left them. Every
 * client then gets the messages that it would have got from that broker.
 */
final class Adoption {
  private static final Logger LOG = LoggerFactory.getLogger(Adoption.class);

  private final Session session;
  private final Tables tables;
  private final Ledger ledger;
  private final Loader loader;
  private final Map<String, BooleanExpression> selectors = new HashMap<>();

  private Adoption(Session session, Tables tables, Ledger ledger, Loader loader) {
    this.session = session;
    this.tables = tables;
    this.ledger = ledger;
    this.loader = loader;
  }

  /** Returns the catalog, and first adopts the tables if they differ from the last commit. */
  static Catalog open(Session session, Dialect dialect, Tables tables, Ledger ledger)
      throws SQLException, IOException {
    refusePrepared(session, tables);
    if (ledger.storedChecksum != null) {
      Loader loader = new Loader(session, dialect, tables, ledger.storedLastId);
      loader.loadMessages(page -> {});
      if (ledger.storedChecksum == loader.catalog.checksum && loader.newEntries.isEmpty()) {
        session.connection.commit();
        return loader.catalog;
      }
    }
    LOG.info("mqtwin: taking over the tables as a broker without the plugin has left them");
    refuseDuplicates(session, tables);
    // That broker did not know these acks, and may have used their ids for other messages.
    session.update("DELETE FROM " + tables.acked);
    session.update("UPDATE " + tables.messages + " SET PRIORITY = 0 WHERE PRIORITY IS NULL");
    Loader loader = new Loader(session, dialect, tables, ledger.storedLastId);
    new Adoption(session, tables, ledger, loader).adopt();
    ledger.foreignBefore = loader.catalog.lastId + 1;
    ledger.commit(loader.catalog);
    loader.catalog.publish();
    return loader.catalog;
  }

  private static void refusePrepared(Session session, Tables tables)
      throws SQLException, IOException {
    for (String table : List.of(tables.messages, tables.marks)) {
      if (session.text("SELECT 1 FROM " + table + " WHERE XID IS NOT NULL LIMIT 1") != null) {
        throw new Refusal(
            "the store holds XA transactions that were prepared without mqtwin; start the broker"
                + " without the plugin, and commit or roll them back first");
      }
    }
  }

  private static void refuseDuplicates(Session session, Tables tables)
      throws SQLException, IOException {
    String keys = "CONTAINER, MSGID_PROD, MSGID_SEQ";
    String groups = " FROM " + tables.messages + " GROUP BY " + keys;
    String container = session.text("SELECT CONTAINER" + groups + " HAVING COUNT(*) > 1 LIMIT 1");
    if (container != null) {
      throw new Refusal(
          String.format(
              "%s holds a message twice under one id; consume it without the plugin, or keep the"
                  + " first of each: DELETE FROM %s WHERE ID NOT IN (SELECT ID FROM (SELECT MIN(ID)"
                  + " AS ID%s) AS FIRSTS);",
              container, tables.messages, groups));
    }
  }

  private void adopt() throws SQLException, IOException {
    loader.loadMessages(this::adoptPage);
    List<Long> unused = new ArrayList<>();
    loader.unusedEntries.values().forEach(entry -> unused.add(entry.id));
    session.delete(tables.entries, unused);
    for (Entry entry : loader.newEntries) {
      entry.store(session, tables);
    }
    Marks marks = new Marks(session, tables, loader.catalog, loader.rows);
    for (StoredDestination destination : loader.catalog.destinations.values()) {
      if (destination.subscriptions.isEmpty()
          && !loader.placeholders.contains(destination.container)) {
        marks.addPlaceholder(destination.container);
      }
    }
  }

  /**
   * A stock broker does not store that a selector passed a message over, and deletes a topic's
   * messages only every few minutes. Here those messages would stay for ever.
   */
  private void adoptPage(List<Row> page) throws SQLException, IOException {
    List<Long> unheld = new ArrayList<>();
    List<Object[]> acks = new ArrayList<>();
    for (Row row : page) {
      refuseUnfitProducer(row);
      ledger.sent(row.key.producer, row.key.sequence);
      StoredDestination destination = loader.catalog.byContainer.get(row.key.container);
      List<Subscription> misses = missesOf(row);
      if (destination.isTopic() && misses.size() == row.holders.size()) {
        loader.catalog.removed(destination, row);
        unheld.add(row.id);
        continue;
      }
      for (Subscription miss : misses) {
        miss.count(row, -1);
        acks.add(new Object[] {row.id, miss.entry.id, row.band});
      }
    }
    session.delete(tables.messages, unheld);
    session.insert(tables.acked + " (ID, SUBSCRIPTION, PRIORITY)", acks);
  }

  /** Only a column that an operator has widened can hold such an id. */
  private void refuseUnfitProducer(Row row) throws SQLException, IOException {
    String key = loader.rows.keyOf(row);
    if (!Key.of(row.key.container, key).equals(row.key)) {
      throw new Refusal(
          String.format(
              "%s holds the message %s, whose producer's id is too long for mqtwin to take over;"
                  + " consume it without the plugin first",
              row.key.container, key));
    }
  }

  private List<Subscription> missesOf(Row row) throws SQLException, IOException {
    List<Subscription> misses = new ArrayList<>();
    MessageEvaluationContext context = null;
    for (Subscription holder : row.holders) {
      String selector = holder.selector;
      if (selector == null || selector.isBlank()) {
        continue;
      }
      if (context == null) {
        context = new NonCachedMessageEvaluationContext();
        context.setMessageReference(OpenWire.unmarshal(loader.rows.bodyOf(row), Message.class));
      }
      if (!matches(selector, context)) {
        misses.add(holder);
      }
    }
    return misses;
  }

  /** In doubt the message stays. */
  private boolean matches(String selector, MessageEvaluationContext context) {
    try {
      if (!selectors.containsKey(selector)) {
        selectors.put(selector, SelectorParser.parse(selector));
      }
      return selectors.get(selector).matches(context);
    } catch (Exception failure) {
      LOG.debug("mqtwin: the selector {} could not be evaluated: {}", selector, "" + failure);
      return true;
    }
  }
}

package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.OpenWire;
import java.io.IOException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.function.Predicate;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.SubscriptionInfo;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Creates and deletes destinations and subscriptions, and updates messages, by KahaDB's rules. */
final class Changes {
  private static final Logger LOG = LoggerFactory.getLogger(Changes.class);
  private static final int PAGE_ROWS = 2000;

  private final Session session;
  private final Tables tables;
  private final Schema schema;
  private final Catalog catalog;
  private final Rows rows;
  private final Marks marks;

  Changes(Session session, Tables tables, Schema schema, Catalog catalog, Rows rows, Marks marks) {
    this.session = session;
    this.tables = tables;
    this.schema = schema;
    this.catalog = catalog;
    this.rows = rows;
    this.marks = marks;
  }

  /** {@code rowPerPriority} is the shape that a new subscription gets. */
  void make(Event event, boolean rowPerPriority) throws SQLException, IOException {
    StoredDestination destination = catalog.destinations.get(event.destination);
    if (event.kind == Event.Kind.CREATE) {
      create(event.destination);
    } else if (event.kind == Event.Kind.SUBSCRIBE) {
      subscribe(create(event.destination), event, rowPerPriority);
    } else if (destination == null) {
      return;
    } else if (event.kind == Event.Kind.DELETE) {
      delete(destination);
    } else if (event.kind == Event.Kind.UNSUBSCRIBE) {
      unsubscribe(destination, destination.subscriptions.get(event.subscription));
    } else if (event.kind == Event.Kind.UPDATE) {
      update(destination, event);
    } else {
      throw new IllegalArgumentException(event.kind + " belongs in a transaction");
    }
  }

  /** Returns the destination, whether or not it existed. */
  StoredDestination create(String name) throws SQLException {
    StoredDestination destination = catalog.destinations.get(name);
    if (destination == null) {
      destination = catalog.create(name, fit(name, catalog.byContainer::containsKey));
      catalog.lastId++; // a store that has had a destination is not blank
      marks.addPlaceholder(destination.container);
      if (!destination.container.equals(name)) {
        List<String> columns = List.of(destination.container);
        destination.alias = new Entry(catalog.lastId, columns, Names.bytesOf(name));
        destination.alias.store(session, tables);
      }
    }
    return destination;
  }

  private String fit(String name, Predicate<String> isTaken) {
    String column = Names.fit(name, schema.nameChars, isTaken);
    if (!column.equals(name)) {
      LOG.warn("mqtwin: a name does not fit the database, where it is stored as {}", column);
    }
    return column;
  }

  private void delete(StoredDestination destination) throws SQLException {
    List<Long> entries = new ArrayList<>();
    for (Subscription subscription : destination.subscriptions.values()) {
      marks.forgetAcks(subscription);
      entries.add(subscription.entry.id);
    }
    if (destination.alias != null) {
      entries.add(destination.alias.id);
    }
    session.delete(tables.entries, entries);
    for (String table : List.of(tables.messages, tables.marks)) {
      session.update("DELETE FROM " + table + " WHERE CONTAINER = ?", destination.container);
    }
    catalog.drop(destination);
  }

  private void subscribe(StoredDestination topic, Event event, boolean rowPerPriority)
      throws SQLException, IOException {
    Subscription old = topic.subscriptions.get(event.subscription);
    long id = old == null ? ++catalog.lastId : old.entry.id;
    Entry entry = new Entry(id, columnsOf(topic, event), event.body);
    Subscription subscription = new Subscription(topic, entry);
    if (old == null) {
      marks.removePlaceholder(topic.container);
      Arrays.fill(subscription.marks, catalog.lastId);
      subscription.hasRowPerPriority = rowPerPriority;
    } else {
      marks.remove(old);
      session.delete(tables.entries, List.of(id));
      System.arraycopy(old.marks, 0, subscription.marks, 0, Row.PRIORITIES);
      subscription.hasRowPerPriority = old.hasRowPerPriority;
      subscription.count = old.count;
      subscription.bytes = old.bytes;
      if (catalog.withNewAcks.remove(old)) {
        catalog.withNewAcks.add(subscription);
      }
    }
    if (event.retroactive) {
      marks.forgetAcks(subscription);
      Arrays.fill(subscription.marks, -1);
      subscription.count = topic.count();
      subscription.bytes = topic.bytes;
    }
    entry.store(session, tables);
    marks.add(subscription);
    topic.subscriptions.put(subscription.name, subscription);
  }

  private List<String> columnsOf(StoredDestination topic, Event subscribe) throws IOException {
    SubscriptionInfo info = OpenWire.unmarshal(subscribe.body, SubscriptionInfo.class);
    ActiveMQDestination subscribed = info.getSubscribedDestination();
    String selector = Objects.requireNonNullElse(info.getSelector(), "");
    if (!Names.fits(selector, schema.selectorChars)) {
      LOG.warn(
          "mqtwin: the selector of {} does not fit the column SELECTOR of {}, so only a broker with"
              + " the plugin knows it",
          subscribe.subscription,
          tables.marks);
      selector = "";
    }
    Predicate<String> isTaken =
        alias ->
            topic.subscriptions.values().stream()
                .anyMatch(each -> each.entry.columns.subList(1, 3).contains(alias));
    return Subscription.columns(
        topic.container,
        fit(String.valueOf(info.getClientId()), isTaken),
        fit(String.valueOf(info.getSubscriptionName()), isTaken),
        subscribed == null ? topic.container : fit(subscribed.getQualifiedName(), alias -> false),
        selector);
  }

  private void unsubscribe(StoredDestination topic, Subscription subscription)
      throws SQLException, IOException {
    if (topic.subscriptions.size() == (subscription == null ? 0 : 1)) {
      delete(topic);
    } else if (subscription != null) {
      for (int band = 0; band < Row.PRIORITIES; band++) {
        release(subscription, band);
      }
      marks.forgetAcks(subscription);
      marks.remove(subscription);
      session.delete(tables.entries, List.of(subscription.entry.id));
      topic.subscriptions.remove(subscription.name);
      catalog.withNewAcks.remove(subscription);
    }
  }

  /** Deletes the messages of one priority that no other subscription holds. */
  private void release(Subscription subscription, int band) throws SQLException, IOException {
    List<Row> page;
    for (long after = -1;
        !(page = rows.band(subscription.topic, subscription, band, after, PAGE_ROWS, false))
            .isEmpty();
        after = page.get(page.size() - 1).id) {
      List<Long> unheld = new ArrayList<>();
      for (Row row : rows.withHolders(page)) {
        if (row.holders.size() == 1) {
          catalog.removed(subscription.topic, row);
          unheld.add(row.id);
        }
      }
      session.delete(tables.messages, unheld);
      session.delete(tables.acked, unheld);
    }
  }

  /** The message keeps its band, or a cursor could pass it twice. */
  private void update(StoredDestination destination, Event event) throws SQLException, IOException {
    Key key = Key.of(destination.container, event.key);
    Row old = rows.find(List.of(key)).get(key);
    if (old != null) {
      session.update(
          "UPDATE " + tables.messages + " SET MSG = ?, EXPIRATION = ? WHERE ID = ?",
          event.body,
          Row.expiration(old.band, event.prioritized, event.expiry),
          old.id);
      Row updated = new Row(old.id, key, old.band, event.prioritized, event.body.length);
      updated.holders = old.holders;
      catalog.count(destination, old, -1);
      catalog.count(destination, updated, 1);
    }
  }
}

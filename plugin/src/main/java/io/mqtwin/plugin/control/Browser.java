package io.mqtwin.plugin.control;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.mqtwin.plugin.format.AvroWriter;
import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.Event;
import io.mqtwin.plugin.format.Fields;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Protocol;
import io.mqtwin.plugin.format.Protocol.Browse;
import io.mqtwin.plugin.format.Protocol.BrowsedMessage;
import io.mqtwin.plugin.format.Protocol.Discard;
import io.mqtwin.plugin.format.Protocol.Outcome;
import io.mqtwin.plugin.format.Protocol.PageEnd;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.format.Request;
import io.mqtwin.plugin.site.Recorder;
import io.mqtwin.plugin.site.Site;
import io.mqtwin.plugin.store.Store;
import io.mqtwin.plugin.store.StoreOverlay;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.activemq.command.ActiveMQBytesMessage;
import org.apache.activemq.command.ActiveMQMapMessage;
import org.apache.activemq.command.ActiveMQTextMessage;
import org.apache.activemq.command.Message;
import org.apache.activemq.filter.BooleanExpression;
import org.apache.activemq.filter.MessageEvaluationContext;
import org.apache.activemq.filter.NonCachedMessageEvaluationContext;
import org.apache.activemq.selector.SelectorParser;

/**
 * Reads messages straight from the store, in any role. It loads no destination and expires nothing.
 *
 * <p>The JMS API has another package in ActiveMQ 5 than in 6, so this class names none of its
 * types, and its methods declare only {@code Exception}.
 */
public final class Browser {
  private static final int MAX_EXAMINED = 2000;
  private static final long MAX_READ_BYTES = 4 << 20;
  private static final int MAX_BODY_CHARS = 4096;

  /** What a stretch of a destination holds. */
  private static final class Page {
    final List<Map<String, String>> rows = new ArrayList<>();
    final List<byte[]> stored = new ArrayList<>();

    /** The place of the last message that was examined; null at the destination's end. */
    Long nextAfter;
  }

  private final Site site;

  public Browser(Site site) {
    this.site = site;
  }

  /** The number of stored messages in each destination that clients can use. */
  Map<String, Long> depths() throws IOException {
    site.committer().settle();
    Map<String, Long> depths = new TreeMap<>();
    for (String name : site.store.destinations()) {
      if (!Destinations.isReserved(name)) {
        depths.put(name, site.store.count(name));
      }
    }
    return depths;
  }

  /** Adds one page to a reply that has the site's state. */
  Request browse(Request request, Fields reply) throws Exception {
    Page page =
        read(
            request.get(Browse.DESTINATION),
            request.get(Browse.AFTER),
            request.get(Browse.LIMIT),
            parse(request.find(Browse.SELECTOR).orElse("")),
            request.find(Browse.SUBSCRIPTION).orElse(null),
            request.get(Browse.BODIES));
    List<byte[]> records = new ArrayList<>();
    page.rows.forEach(row -> records.add(new AvroWriter(512).map(row).toBytes()));
    if (request.get(Browse.STORED)) {
      records.addAll(page.stored);
    }
    return reply.put(PageEnd.NEXT_AFTER, page.nextAfter).withVerb(Outcome.DONE, records);
  }

  /** For JMX: up to {@code limit} matching messages, without their bodies. */
  List<Map<String, String>> rows(String name, String selector, long after, int limit)
      throws Exception {
    String destination = name.contains("://") ? name : Destinations.QUEUE + name;
    BooleanExpression filter = parse(selector == null ? "" : selector);
    List<Map<String, String>> rows = new ArrayList<>();
    for (Long place = after; place != null && rows.size() < limit; ) {
      Page page = read(destination, place, limit - rows.size(), filter, null, false);
      rows.addAll(page.rows);
      place = page.nextAfter;
    }
    return rows;
  }

  /** Removes messages that {@code mqtwin browse --move} has sent to the primary. */
  void discard(Request request) throws IOException {
    String destination = request.get(Discard.DESTINATION);
    Recorder recorder = site.recorder();
    site.committer()
        .runAlone(
            () -> {
              if (recorder.role().takesClientWork()
                  || Destinations.isReserved(destination)
                  || recorder.scope().covers(destination)) {
                throw new Refusal("only a closed site's unreplicated messages can be moved");
              }
              Store.Batch batch = site.store.begin();
              StoreOverlay overlay = new StoreOverlay(site.store);
              for (byte[] key : request.records) {
                Event remove = new Event(Event.Kind.REMOVE, destination, new String(key, UTF_8));
                if (overlay.remove(remove) != null) {
                  batch.remove(remove);
                }
              }
              recorder.save(batch, recorder.state());
            });
  }

  private Page read(
      String destination,
      long after,
      long limit,
      BooleanExpression filter,
      String subscription,
      boolean withBodies)
      throws Exception {
    site.committer().settle(); // a primary's acks do not wait for the disk
    if (Destinations.isReserved(destination) || !site.store.exists(destination)) {
      throw new Refusal("it has no " + destination);
    }
    if (subscription != null
        && site.store.subscriptions(destination).stream()
            .noneMatch(each -> each.subscription.equals(subscription))) {
      throw new Refusal(destination + " has no subscription '" + subscription + "'");
    }
    Page page = new Page();
    List<Store.Pending> examined = site.store.page(destination, after, MAX_EXAMINED);
    long bytes = 0;
    for (Store.Pending pending : examined) {
      if (page.rows.size() >= limit || bytes >= MAX_READ_BYTES) {
        return page;
      }
      page.nextAfter = pending.order;
      boolean isAwaited =
          subscription == null
              ? !Destinations.isTopic(destination) || !pending.holders.isEmpty()
              : pending.holders.contains(subscription);
      Event stored = isAwaited ? site.store.read(destination, pending.key) : null;
      if (stored != null) {
        bytes += stored.body.length;
        Message message = OpenWire.unmarshal(stored.body, Message.class);
        if (matches(filter, message)) {
          page.rows.add(describe(pending, message, stored.body.length, withBodies));
          page.stored.add(stored.body);
        }
      }
    }
    page.nextAfter = examined.size() < MAX_EXAMINED ? null : page.nextAfter;
    return page;
  }

  private static BooleanExpression parse(String selector) throws Refusal {
    try {
      return selector.isBlank() ? null : SelectorParser.parse(selector);
    } catch (Exception malformed) {
      throw new Refusal("the selector is not valid JMS: " + selector);
    }
  }

  private static boolean matches(BooleanExpression filter, Message message) throws Exception {
    MessageEvaluationContext context = new NonCachedMessageEvaluationContext();
    context.setDestination(message.getDestination());
    context.setMessageReference(message);
    return filter == null || filter.matches(context);
  }

  private static Map<String, String> describe(
      Store.Pending pending, Message message, long size, boolean withBody) throws Exception {
    Map<String, String> row =
        new Fields()
            .put(BrowsedMessage.ID, message.getMessageId().toString())
            .put(BrowsedMessage.KEY, pending.key)
            .put(BrowsedMessage.PLACE, pending.order)
            .put(BrowsedMessage.TIMESTAMP, message.getTimestamp())
            .put(BrowsedMessage.EXPIRY, message.getExpiration())
            .put(BrowsedMessage.PRIORITY, (long) message.getPriority())
            .put(BrowsedMessage.SIZE, size)
            .put(BrowsedMessage.CORRELATION_ID, message.getCorrelationId())
            .put(BrowsedMessage.SUBSCRIPTIONS, String.join("\n", pending.holders))
            .put(BrowsedMessage.BODY, withBody ? startOfBody(message) : null)
            .toMap();
    message
        .getProperties()
        .forEach((name, value) -> row.put(Protocol.PROPERTY_PREFIX + name, String.valueOf(value)));
    return row;
  }

  /** Null for a stream, a blob, or an object, which must not be deserialized in the broker. */
  private static String startOfBody(Message message) throws Exception {
    String text = null;
    if (message instanceof ActiveMQTextMessage) {
      text = ((ActiveMQTextMessage) message).getText();
    } else if (message instanceof ActiveMQMapMessage) {
      text = ((ActiveMQMapMessage) message).getContentMap().toString();
    } else if (message instanceof ActiveMQBytesMessage) {
      byte[] start = new byte[MAX_BODY_CHARS];
      message.setReadOnlyBody(true);
      int length = ((ActiveMQBytesMessage) message).readBytes(start);
      text = new String(start, 0, Math.max(length, 0), UTF_8);
    }
    return text == null ? null : text.substring(0, Math.min(text.length(), MAX_BODY_CHARS));
  }
}

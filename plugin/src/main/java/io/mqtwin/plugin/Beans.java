package io.mqtwin.plugin;

import java.beans.IntrospectionException;
import java.beans.Introspector;
import java.beans.PropertyDescriptor;
import java.lang.reflect.Array;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.Service;
import org.apache.activemq.broker.region.policy.SubscriptionRecoveryPolicy;
import org.apache.activemq.broker.region.virtual.FilteredDestination;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.util.IntrospectionSupport;

/**
 * Writes the objects that broker XML makes as a flat map of text, and makes them again.
 *
 * <p>An object is its class's name under its path, and each property that differs from the class's
 * default under the path, a dot and its name. A list is its length, and its items under an index.
 */
final class Beans {
  private static final int MAX_DEPTH = 6;
  private static final Map<Class<?>, Object> DEFAULTS = new ConcurrentHashMap<>();

  private Beans() {}

  static void write(String path, Object value, Map<String, String> out)
      throws ReflectiveOperationException {
    write(path, value, out, 0);
  }

  private static void write(String path, Object value, Map<String, String> out, int depth)
      throws ReflectiveOperationException {
    if (value instanceof ActiveMQDestination) {
      out.put(path, textOf((ActiveMQDestination) value));
    } else if (value instanceof Collection || value instanceof Object[]) {
      Object[] items =
          value instanceof Collection ? ((Collection<?>) value).toArray() : (Object[]) value;
      out.put(path, Integer.toString(items.length));
      for (int index = 0; index < items.length; index++) {
        write(path + "[" + index + "]", items[index], out, depth + 1);
      }
    } else if (value != null && depth < MAX_DEPTH && isSetting(value.getClass())) {
      out.put(path, value.getClass().getName());
      for (PropertyDescriptor property : properties(value.getClass())) {
        Object own = property.getReadMethod().invoke(value);
        if (!isPlain(property.getPropertyType())) {
          write(path + "." + property.getName(), own, out, depth + 1);
        } else if (own != null
            && !own.equals(property.getReadMethod().invoke(DEFAULTS.get(value.getClass())))) {
          out.put(path + "." + property.getName(), own.toString());
        }
      }
    }
  }

  /** With its type, which the qualified name of a composite leaves out. */
  static String textOf(ActiveMQDestination destination) {
    String type = destination.isTopic() ? Destinations.TOPIC : Destinations.QUEUE;
    return (destination.isTemporary() ? "temp-" : "") + type + destination.getPhysicalName();
  }

  /** Null if there is nothing at the path. No class is made that does not fit {@code type}. */
  static Object read(String path, Class<?> type, Map<String, String> in)
      throws ReflectiveOperationException {
    String text = in.get(path);
    if (text == null) {
      return null;
    }
    if (type.isArray() || Collection.class.isAssignableFrom(type)) {
      // The one untyped list in a broker's settings is where a composite destination forwards to.
      Class<?> item = type.isArray() ? type.getComponentType() : FilteredDestination.class;
      List<Object> items = new ArrayList<>();
      for (int index = 0; index < Integer.parseInt(text); index++) {
        items.add(read(path + "[" + index + "]", item, in));
      }
      items.removeIf(Objects::isNull);
      return type.isArray() ? items.toArray((Object[]) Array.newInstance(item, 0)) : items;
    }
    if (text.contains("://")) {
      return ActiveMQDestination.createDestination(text, ActiveMQDestination.QUEUE_TYPE);
    }
    Class<?> named = Class.forName(text, false, Beans.class.getClassLoader());
    Object bean = named.asSubclass(type).getConstructor().newInstance();
    for (PropertyDescriptor property : properties(named)) {
      String at = path + "." + property.getName();
      if (in.containsKey(at) && isPlain(property.getPropertyType())) {
        IntrospectionSupport.setProperty(bean, property.getName(), in.get(at));
      } else if (in.containsKey(at)) {
        property.getWriteMethod().invoke(bean, read(at, property.getPropertyType(), in));
      }
    }
    return bean;
  }

  /** Gives {@code to} the properties of {@code from}, whose class it extends. */
  static void copy(Object from, Object to) throws ReflectiveOperationException {
    for (PropertyDescriptor property : properties(from.getClass())) {
      Object value = property.getReadMethod().invoke(from);
      if (value != null) {
        property.getWriteMethod().invoke(to, value);
      }
    }
  }

  private static List<PropertyDescriptor> properties(Class<?> type)
      throws ReflectiveOperationException {
    try {
      List<PropertyDescriptor> all =
          new ArrayList<>(Arrays.asList(Introspector.getBeanInfo(type).getPropertyDescriptors()));
      all.removeIf(
          each ->
              each.getReadMethod() == null
                  || each.getWriteMethod() == null
                  || each.getPropertyType() == Object.class);
      return all;
    } catch (IntrospectionException failure) {
      throw new ReflectiveOperationException(failure);
    }
  }

  private static boolean isPlain(Class<?> type) {
    return type.isPrimitive() || type == String.class || type == Boolean.class || type.isEnum();
  }

  /** False for a running part of the broker, and for what XML could not have made. */
  private static boolean isSetting(Class<?> type) {
    boolean runs =
        Service.class.isAssignableFrom(type)
            && !SubscriptionRecoveryPolicy.class.isAssignableFrom(type);
    if (runs || type.getName().startsWith("java.")) {
      return false;
    }
    try {
      if (!DEFAULTS.containsKey(type)) {
        DEFAULTS.put(type, type.getConstructor().newInstance());
      }
      return true;
    } catch (ReflectiveOperationException notABean) {
      return false;
    }
  }
}

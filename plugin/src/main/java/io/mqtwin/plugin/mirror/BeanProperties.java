package io.mqtwin.plugin.mirror;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Refusal;
import io.mqtwin.plugin.internals.BrokerInternals;
import java.beans.IntrospectionException;
import java.beans.Introspector;
import java.beans.PropertyDescriptor;
import java.beans.PropertyEditor;
import java.beans.PropertyEditorManager;
import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.virtual.FilteredDestination;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.filter.BooleanExpression;

/**
 * Converts the JavaBeans that a broker's XML creates to a flat map of text, and back.
 *
 * <p>A bean is written as its class name under its path. Each property that differs from the
 * class's default is written under {@code path.property}. A list is written as its length, with its
 * items under {@code path[index]}. A value that cannot be written is marked {@link #OPAQUE}, so
 * that reading it fails instead of silently giving an incomplete copy.
 */
public final class BeanProperties {
  static final String OPAQUE = "(cannot be copied)";
  private static final String NULL = "(null)";
  private static final int MAX_DEPTH = 8;
  private static final Map<Class<?>, Optional<Object>> DEFAULTS = new ConcurrentHashMap<>();

  private BeanProperties() {}

  static void write(String path, Object value, Map<String, String> out)
      throws ReflectiveOperationException {
    write(path, value, out, 0);
  }

  private static void write(String path, Object value, Map<String, String> out, int depth)
      throws ReflectiveOperationException {
    if (value == null) {
      return;
    }
    if (value instanceof ActiveMQDestination) {
      out.put(path, textOf((ActiveMQDestination) value));
    } else if (value instanceof Collection || value instanceof Object[]) {
      Object[] items =
          value instanceof Collection ? ((Collection<?>) value).toArray() : (Object[]) value;
      out.put(path, Integer.toString(items.length));
      for (int index = 0; index < items.length; index++) {
        write(path + "[" + index + "]", items[index], out, depth + 1);
      }
    } else if (depth < MAX_DEPTH && defaultOf(value.getClass()) != null) {
      out.put(path, value.getClass().getName());
      for (PropertyDescriptor property : settings(value.getClass())) {
        writeProperty(path + "." + property.getName(), value, property, out, depth);
      }
    } else {
      out.put(path, OPAQUE);
    }
  }

  private static void writeProperty(
      String path, Object bean, PropertyDescriptor property, Map<String, String> out, int depth)
      throws ReflectiveOperationException {
    Object actual;
    Object byDefault;
    if (property.getReadMethod() != null) {
      actual = property.getReadMethod().invoke(bean);
      byDefault = property.getReadMethod().invoke(defaultOf(bean.getClass()));
    } else {
      Field field = BrokerInternals.fieldBehind(property);
      if (field == null) {
        // A setter with no getter and no field. ActiveMQ's own, such as setQueue, set another
        // property, which is written in their place.
        if (!property
            .getWriteMethod()
            .getDeclaringClass()
            .getName()
            .startsWith("org.apache.activemq.")) {
          out.put(path, OPAQUE);
        }
        return;
      }
      actual = field.get(bean);
      byDefault = field.get(defaultOf(bean.getClass()));
    }
    if (actual == null) {
      if (byDefault != null) {
        out.put(path, NULL);
      }
    } else if (!isScalar(property.getPropertyType())) {
      write(path, actual, out, depth + 1);
    } else if ((!actual.equals(byDefault)
            || BrokerInternals.isSetBehind(property, bean, defaultOf(bean.getClass())))
        && !actual.toString().endsWith("@" + bean.hashCode())) {
      out.put(path, actual instanceof Enum ? ((Enum<?>) actual).name() : actual.toString());
    }
  }

  /**
   * The destination's name with its type. ActiveMQ's qualified name leaves the type out for a
   * composite.
   */
  static String textOf(ActiveMQDestination destination) {
    String type = destination.isTopic() ? Destinations.TOPIC : Destinations.QUEUE;
    return (destination.isTemporary() ? "temp-" : "") + type + destination.getPhysicalName();
  }

  /**
   * Builds the value at {@code path}, or returns null if there is none, and removes the keys that
   * it has used from {@code in}. Only a class that fits {@code type} is ever instantiated.
   */
  static Object read(String path, Class<?> type, Map<String, String> in) throws Refusal {
    String text = in.remove(path);
    if (text == null || text.equals(NULL)) {
      return null;
    }
    if (text.equals(OPAQUE)) {
      throw new Refusal(path + " is no JavaBean, and cannot be copied");
    }
    try {
      if (isScalar(type)) {
        PropertyEditor editor = PropertyEditorManager.findEditor(type);
        editor.setAsText(text);
        return editor.getValue();
      }
      if (type.isArray() || Collection.class.isAssignableFrom(type)) {
        return readList(path, type, Integer.parseInt(text), in);
      }
      return text.contains("://")
          ? ActiveMQDestination.createDestination(text, ActiveMQDestination.QUEUE_TYPE)
          : readBean(
              path,
              Class.forName(text, false, BeanProperties.class.getClassLoader()).asSubclass(type),
              in);
    } catch (ClassNotFoundException absent) {
      throw new Refusal("it lacks the class " + text);
    } catch (ReflectiveOperationException | RuntimeException | LinkageError failure) {
      throw new Refusal("it cannot set " + path + " (" + FailureText.describe(failure) + ")");
    }
  }

  private static Object readList(String path, Class<?> type, int length, Map<String, String> in)
      throws Refusal {
    // The only untyped list in a broker's policies is a composite destination's forwardTo.
    Class<?> item = type.isArray() ? type.getComponentType() : FilteredDestination.class;
    List<Object> items = new ArrayList<>();
    for (int index = 0; index < length; index++) {
      items.add(read(path + "[" + index + "]", item, in));
    }
    items.removeIf(Objects::isNull);
    return type.isArray() ? items.toArray((Object[]) Array.newInstance(item, 0)) : items;
  }

  private static Object readBean(String path, Class<?> type, Map<String, String> in)
      throws ReflectiveOperationException, Refusal {
    Object bean = type.getConstructor().newInstance();
    for (PropertyDescriptor property : settings(type)) {
      String at = path + "." + property.getName();
      if (in.containsKey(at)) {
        property.getWriteMethod().invoke(bean, read(at, property.getPropertyType(), in));
      }
    }
    return bean;
  }

  /**
   * Copies the non-null properties of {@code from} to {@code to}, whose class must extend that of
   * {@code from}.
   */
  public static void copy(Object from, Object to) throws ReflectiveOperationException {
    for (PropertyDescriptor property : writable(from.getClass())) {
      Object value =
          property.getReadMethod() == null ? null : property.getReadMethod().invoke(from);
      if (value != null) {
        property.getWriteMethod().invoke(to, value);
      }
    }
  }

  /**
   * The writable properties, without those that the running broker sets: references to itself, and
   * parsed selectors.
   */
  private static List<PropertyDescriptor> settings(Class<?> type)
      throws ReflectiveOperationException {
    List<PropertyDescriptor> all = writable(type);
    for (Class<?> running : List.of(Broker.class, BrokerService.class, BooleanExpression.class)) {
      all.removeIf(each -> running.isAssignableFrom(each.getPropertyType()));
    }
    return all;
  }

  private static List<PropertyDescriptor> writable(Class<?> type)
      throws ReflectiveOperationException {
    try {
      List<PropertyDescriptor> all =
          new ArrayList<>(Arrays.asList(Introspector.getBeanInfo(type).getPropertyDescriptors()));
      all.removeIf(each -> each.getWriteMethod() == null || each.getPropertyType() == Object.class);
      return all;
    } catch (IntrospectionException failure) {
      throw new ReflectiveOperationException(failure);
    }
  }

  private static boolean isScalar(Class<?> type) {
    return type.isPrimitive()
        || type.isEnum()
        || List.of(String.class, Boolean.class, Integer.class, Long.class, Double.class)
            .contains(type);
  }

  /** A shared instance with the class's default values; null if the class is not a JavaBean. */
  private static Object defaultOf(Class<?> type) {
    return DEFAULTS.computeIfAbsent(type, BeanProperties::instantiate).orElse(null);
  }

  private static Optional<Object> instantiate(Class<?> type) {
    try {
      return type.getName().startsWith("java.")
          ? Optional.empty()
          : Optional.of(type.getConstructor().newInstance());
    } catch (ReflectiveOperationException notABean) {
      return Optional.empty();
    }
  }
}

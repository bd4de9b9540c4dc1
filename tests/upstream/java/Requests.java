package io.mqtwin.upstream;

import java.lang.reflect.Constructor;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayDeque;
import java.util.Collections;
import java.util.Deque;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.activemq.broker.Broker;

/**
 * Makes control requests of a plugin in this JVM. A STOMP connection would show in the threads and
 * connections that tests count. Of the plugin's insides it knows only Control.answer and Request.
 */
final class Requests {
  static final String PACKAGE = "io.mqtwin.plugin.";
  static final String SITE = "east";

  private final Object control;
  private final Constructor<?> request;
  private final Method answer;
  private final Field verb;
  private final Field fields;

  Requests(Broker plugin) throws ReflectiveOperationException {
    control = findControl(plugin);
    Class<?> type = Class.forName(PACKAGE + "format.Request");
    request = type.getDeclaredConstructor(String.class, Map.class, List.class);
    answer = control.getClass().getDeclaredMethod("answer", type);
    verb = type.getDeclaredField("verb");
    fields = type.getDeclaredField("fields");
    request.setAccessible(true);
    answer.setAccessible(true);
    verb.setAccessible(true);
    fields.setAccessible(true);
  }

  /** Returns the fields of the reply. */
  Map<?, ?> ask(String what, Map<String, String> given) throws Exception {
    Map<String, String> all = new HashMap<>(given);
    all.put("site", SITE);
    all.put("job", "");
    try {
      Object reply = answer.invoke(control, request.newInstance(what, all, List.of()));
      if (!verb.get(reply).equals("done")) {
        throw new IllegalStateException(what + ": " + verb.get(reply) + " " + fields.get(reply));
      }
      return (Map<?, ?>) fields.get(reply);
    } catch (InvocationTargetException wrapped) {
      throw wrapped.getCause() instanceof Exception cause ? cause : wrapped;
    }
  }

  private static Object findControl(Broker plugin) throws ReflectiveOperationException {
    Set<Object> seen = Collections.newSetFromMap(new IdentityHashMap<>());
    Deque<Object> waiting = new ArrayDeque<>(List.of(plugin));
    while (!waiting.isEmpty()) {
      Object each = waiting.remove();
      if (each.getClass().getName().equals(PACKAGE + "control.Control")) {
        return each;
      }
      for (Field field : each.getClass().getDeclaredFields()) {
        field.setAccessible(true);
        Object value = field.get(each);
        if (value != null && value.getClass().getName().startsWith(PACKAGE) && seen.add(value)) {
          waiting.add(value);
        }
      }
    }
    throw new NoSuchFieldException("no field of the plugin leads to its Control");
  }
}

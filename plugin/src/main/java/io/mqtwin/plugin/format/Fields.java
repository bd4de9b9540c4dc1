package io.mqtwin.plugin.format;

import io.mqtwin.plugin.format.Protocol.Failure;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** Collects the typed values of a request or a reply that the plugin sends. */
public final class Fields {
  private final Map<String, String> texts = new TreeMap<>();

  /** The fields of a reply that refuses a request, or reports its failure. */
  public static Fields reason(String reason) {
    return new Fields().put(Failure.REASON, reason);
  }

  public <T> Fields put(Key<T> key, T value) {
    texts.put(key.name, key.write(value));
    return this;
  }

  /** Leaves the key out if the value is null. */
  public <T> Fields put(OptionalKey<T> optional, T value) {
    return value == null ? this : put(optional.key, value);
  }

  /** Adds the safeguard rules of a map, and none of its other entries. */
  public Fields putRulesOf(Map<String, String> stored) {
    stored.forEach(
        (key, value) -> {
          if (key.startsWith(Protocol.RULE_PREFIX)) {
            texts.put(key, value);
          }
        });
    return this;
  }

  public Map<String, String> toMap() {
    return texts;
  }

  public Request withVerb(String verb) {
    return withVerb(verb, List.of());
  }

  public Request withVerb(String verb, List<byte[]> records) {
    return new Request(verb, texts, records);
  }
}

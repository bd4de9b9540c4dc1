package io.mqtwin.plugin.format;

import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.stream.Collectors;

/**
 * The envelope of a control request or of its reply, as in {@code schemas/control.avsc}. Read its
 * fields with the keys of {@link Protocol}, and write them with {@link Fields}.
 */
public final class Request {
  /** What is asked; in a reply, one of {@link Protocol.Outcome}. */
  public final String verb;

  public final Map<String, String> fields;
  public final List<byte[]> records;

  public Request(String verb, Map<String, String> fields, List<byte[]> records) {
    this.verb = verb;
    this.fields = fields;
    this.records = records;
  }

  public static Request decode(byte[] bytes) throws Refusal {
    AvroReader in = new AvroReader(bytes, 0);
    return new Request(in.text(), in.map(), in.array(AvroReader::bytes));
  }

  public byte[] encoded() {
    AvroWriter out =
        new AvroWriter(1024 + records.stream().mapToInt(record -> record.length + 5).sum());
    out.text(verb).map(fields).block(records.size());
    records.forEach(out::bytes);
    return out.number(0).toBytes();
  }

  /** Refuses if the key is missing or its value is malformed. */
  public <T> T get(Key<T> key) throws Refusal {
    if (!has(key)) {
      throw new Refusal("the request '" + verb + "' needs '" + key.name + "'");
    }
    return key.read(fields.get(key.name));
  }

  /** Refuses if the value is malformed. */
  public <T> Optional<T> find(OptionalKey<T> optional) throws Refusal {
    return has(optional.key) ? Optional.of(get(optional.key)) : Optional.empty();
  }

  public boolean has(Key<?> key) {
    return fields.containsKey(key.name);
  }

  /** The sites for which this request has the key, as {@link Key#forSite} names it. */
  public List<String> sitesWith(Key<?> key) {
    String prefix = key.forSite("").name;
    return fields.keySet().stream()
        .filter(name -> name.startsWith(prefix))
        .map(name -> name.substring(prefix.length()))
        .collect(Collectors.toList());
  }
}

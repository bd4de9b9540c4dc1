package io.mqtwin.plugin.format;

import java.util.List;
import java.util.Map;

/** A control request or its reply, as in {@code schemas/control.avsc}. */
public final class Request {
  /** What is asked; in a reply, how it went. */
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

  public String text(String name) throws Refusal {
    String value = fields.get(name);
    if (value == null) {
      throw new Refusal("the request '" + verb + "' needs '" + name + "'");
    }
    return value;
  }

  public boolean flag(String name) {
    return "true".equals(fields.get(name));
  }

  public long number(String name) throws Refusal {
    try {
      return Long.parseLong(text(name));
    } catch (NumberFormatException notANumber) {
      throw new Refusal("'" + name + "' must be a number");
    }
  }

  public Position position(String name) throws Refusal {
    try {
      return Position.parse(text(name));
    } catch (NumberFormatException | IndexOutOfBoundsException notAPosition) {
      throw new Refusal("'" + name + "' must be epoch:sequence");
    }
  }
}

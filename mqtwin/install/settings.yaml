# mqtwin's settings. ${NAME} comes from the environment. A relative path starts at this file.

kafka:
  # Kafka belongs in a third place, apart from the primary's region and from the standby's.
  bootstrap: kafka-1.example.com:9093,kafka-2.example.com:9093
  # `true` trusts the system's authorities. Write {ca_file: kafka-ca.pem} for your own, or `false`
  # for plain text.
  tls: true
  # sasl: {user: mqtwin, password_file: kafka.password}

# The folder, or s3:// URL, of the Delta table. Compact and replay must both see it.
storage: delta

groups:
  # The sites that hold one state.
  main:
    # `mqtwin enable` makes this topic, unless it exists.
    topic: mqtwin.main
    sites:
      # Each endpoint is the `listen` port of that broker's plugin. The other brokers connect to it too.
      east:
        endpoints: [broker.east.example.com:61620]
        password_file: east.password
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
      west:
        endpoints: [broker.west.example.com:61620]
        password_file: west.password
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
    # With no `include`, every destination is replicated. `exclude` wins.
    # include: ["orders.>", "queue://ActiveMQ.DLQ"]
    # exclude: ["orders.*.scratch"]
    # Bodies and properties leave the primary encrypted with this key. `mqtwin key` makes one.
    # key: k0123456789abcdef
    # Sends and commits to these return only when Kafka has them.
    # synchronous: {destinations: ["payments.>"], timeout: 5s, on_timeout: fail}
    # A primary that reaches neither Kafka nor all its standbys for this long closes, and a failover
    # from a silent primary waits as long.
    # lease: 20s
    # `mqtwin run watch` fails over by itself when the primary has been silent for this long.
    # auto_failover: {after: 30s}
    # Commands or webhooks for each change of primary.
    # hooks: {after: [{command: ./move-dns.sh}]}
    # A standby's client ports lead to the primary.
    # relay: true

compact:
  # The time between Spark's micro-batches. A longer one compacts more, and adds lag.
  trigger: 500ms

# With `log`, a standby takes events straight from Kafka while it keeps up, so its lag is
# milliseconds instead of seconds. It then also stores the messages that Spark would have dropped.
# replay: {follow: log}

maintain:
  # How long a consumed message stays in the history.
  keep_history: 7d
  # With `false`, a consumed message's body goes as soon as no site needs it.
  # keep_bodies: true

# Example settings. docs/settings.md describes every key.
kafka:
  bootstrap: kafka-1.example.com:9092,kafka-2.example.com:9092

storage: /var/lib/mqtwin

groups:
  payments:
    topic: mqtwin.payments
    sites:
      east:
        endpoints: [broker.east.example.com:61620]
        password_file: /etc/mqtwin/east.password
      west:
        endpoints: [broker.west.example.com:61620]
        password: ${MQTWIN_WEST_PASSWORD}

compact:
  trigger: 500ms

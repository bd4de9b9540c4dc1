# Two pairs with their primaries in opposite regions, joined by exact bridges. A client sends every
# message to the primary in its own region. The bridges carry `payments.>` to the group payments and
# `orders.>` to the group orders, where their consumers are, once, whichever group fails over.
#
# 1. Run `mqtwin init`, replace its settings with this file, and put in your own hosts.
# 2. Install the plugin on each broker, as `mqtwin plugin` says.
# 3. Give every broker its group's name as its brokerName, and add its group's file from
#    conf/bridges to its <broker> element.
# 4. Start the jobs and the watcher, and run:
#
#      mqtwin enable --group payments --primary payments-east
#      mqtwin enable --group orders --primary orders-west

kafka:
  # In a third region, as each of the other two has a primary.
  bootstrap: kafka-1.example.com:9093,kafka-2.example.com:9093
  tls: true

storage: delta

groups:
  payments:
    topic: mqtwin.payments
    bridges: exact
    auto_failover: true
    sites:
      payments-east:
        endpoints: [payments.east.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: payments-east.password
      payments-west:
        endpoints: [payments.west.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: payments-west.password
  orders:
    topic: mqtwin.orders
    bridges: exact
    auto_failover: true
    sites:
      orders-west:
        endpoints: [orders.west.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: orders-west.password
      orders-east:
        endpoints: [orders.east.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: orders-east.password

# Two pairs in one pipeline, with their primaries in opposite regions. Each region's clients use
# the pair whose primary is near them, and the other region holds its standby.
#
#   mqtwin enable --group payments --primary payments-east
#   mqtwin enable --group orders --primary orders-west

kafka:
  # In a third region, as each of the other two has a primary.
  bootstrap: kafka-1.example.com:9093,kafka-2.example.com:9093
  tls: true

storage: delta

groups:
  payments:
    topic: mqtwin.payments
    sites:
      payments-east:
        # A master and its slave, on one store.
        endpoints: [payments-1.east.example.com:61620, payments-2.east.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: payments-east.password
      payments-west:
        endpoints: [payments.west.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: payments-west.password
  orders:
    topic: mqtwin.orders
    sites:
      orders-west:
        endpoints: [orders.west.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: orders-west.password
      orders-east:
        endpoints: [orders.east.example.com:61620]
        tls: {ca_file: tls/ca.pem, cert_file: tls/mqtwin.pem, key_file: tls/mqtwin.key}
        password_file: orders-east.password

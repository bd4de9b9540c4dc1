global: {evaluation_interval: 10s}

rule_files: [alerts.yml]

scrape_configs:
  # The rules know the jobs by this name. Each serves metrics at the address of its --metrics.
  - job_name: mqtwin
    scrape_interval: 10s
    static_configs:
      # Capture, beside each broker.
      - targets: ["broker.east.example.com:9471", "broker.west.example.com:9471"]
      # Compact, replay and audit.
      - targets: ["jobs.example.com:9472", "jobs.example.com:9473", "jobs.example.com:9474"]
      # The watchers, if you run them.
      # - targets: ["broker.east.example.com:9475", "broker.west.example.com:9475"]

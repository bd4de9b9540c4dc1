rule_files: [alerts.yml]

scrape_configs:
  # The rules know the jobs by this name. Each serves metrics at the address of its --metrics.
  - job_name: mqtwin
    scrape_interval: 10s
    static_configs:
      - targets: ["127.0.0.1:9471", "127.0.0.1:9472", "127.0.0.1:9473"]

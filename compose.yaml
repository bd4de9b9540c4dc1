# A trial: two brokers, Kafka and the jobs in one container, with some traffic.
#   docker compose up --build      then open http://127.0.0.1:8620
#   docker compose exec trial mqtwin switchover --to west
#   docker compose down --volumes
name: mqtwin-trial

services:
  trial:
    build: .
    image: mqtwin
    init: true
    environment:
      MQTWIN_CONFIG: /var/lib/mqtwin/trial/mqtwin.yaml
    entrypoint: [sh, -ec]
    command:
      - |
        mqtwin sandbox up trial --encrypt
        while true; do mqtwin sandbox traffic trial --for 10m --rate 50 || sleep 5; done &
        exec mqtwin serve --listen 0.0.0.0:8620 --public
    ports: ["127.0.0.1:8620:8620"]
    volumes: ["trial:/var/lib/mqtwin"]
    mem_limit: 4g
    healthcheck:
      test: [CMD, mqtwin, status]
      start_period: 5m

volumes:
  trial:

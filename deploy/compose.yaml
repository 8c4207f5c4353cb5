# SYMTRAIL_TOKEN=... GRAFANA_PASSWORD=... docker compose --file deploy/compose.yaml up --build
name: symtrail

services:
  symtrail:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # No TLS, because every port is published on this machine's loopback only. Calls and scrapes
    # still need the token.
    command: [serve, --insecure, --token-file, /run/secrets/token]
    secrets: [token]
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["symtrail:/data"]
    cap_drop: [ALL]
    mem_limit: 8g
    restart: unless-stopped
    stop_grace_period: 1m
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9464/readyz")
      start_period: 5m

  prometheus:
    image: prom/prometheus:v3.5.0
    secrets: [token]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/symtrail.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/symtrail.json:ro
    restart: unless-stopped

secrets:
  token:
    environment: SYMTRAIL_TOKEN

volumes:
  symtrail:
  prometheus:

# For a Prometheus on the head, with `web: {port: 8266}` in rota.yaml.
# Put a token beside this file with `rota token > rota-token`, readable only by Prometheus.
scrape_configs:
  - job_name: rota
    scrape_interval: 10s
    authorization:
      credentials_file: rota-token
    static_configs:
      - targets: ["127.0.0.1:8266"]

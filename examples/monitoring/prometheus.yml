# For a Prometheus on the head, with `web: {port: 8266}` in rota.yaml.
# From another machine, add `authorization: {credentials_file: FILE}`, with what `rota token` prints.
scrape_configs:
  - job_name: rota
    scrape_interval: 10s
    static_configs:
      - targets: ["127.0.0.1:8266"]

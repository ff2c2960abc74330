# Configures a Prometheus that runs on rota's head. It expects `web: {port: 8266}` in rota.yaml.
# Create the token next to this file with `rota token > rota-token`, and let only Prometheus read it.
scrape_configs:
  - job_name: rota
    scrape_interval: 10s
    authorization:
      credentials_file: rota-token
    static_configs:
      - targets: ["127.0.0.1:8266"]

scrape_configs:
  - job_name: porthole
    scrape_interval: 15s
    scheme: http # https for a server with [tls]
    authorization:
      credentials_file: porthole.token # beside this file
    static_configs:
      - targets: ["127.0.0.1:7871"]

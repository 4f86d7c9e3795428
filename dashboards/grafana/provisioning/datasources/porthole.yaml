apiVersion: 1

datasources:
  # In SQL mode, Grafana's own InfluxDB source is a Flight SQL client.
  - name: Porthole
    uid: porthole
    type: influxdb
    access: proxy
    url: $PORTHOLE_GRPC_URL
    jsonData:
      version: SQL
      dbName: porthole # sent as a header, which Porthole ignores
      insecureGrpc: true # false for a server with [tls]
    secureJsonData:
      token: $PORTHOLE_TOKEN

  - name: Porthole metrics
    uid: porthole-metrics
    type: prometheus
    access: proxy
    url: $PORTHOLE_PROMETHEUS_URL
    jsonData:
      timeInterval: 15s # the scrape_interval of prometheus.yml

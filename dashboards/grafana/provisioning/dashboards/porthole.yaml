apiVersion: 1

providers:
  - name: Porthole
    folder: Porthole
    type: file
    options:
      path: $PORTHOLE_DASHBOARDS

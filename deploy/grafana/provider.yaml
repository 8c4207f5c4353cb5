apiVersion: 1
providers:
  - name: symtrail
    type: file
    options:
      path: /etc/grafana/dashboards

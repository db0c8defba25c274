# MetalLB with its metrics, alerts and dashboard, in one model. docs/monitoring.md has other layouts.
# Charmhub's `metallb` is still the old charm, which has no relations: see the note in bundle.yaml.
bundle: kubernetes
applications:
  metallb:
    charm: metallb
    channel: latest/edge
    scale: 1
    trust: true
    options:
      iprange: 192.0.2.240-192.0.2.250
  prometheus: {charm: prometheus-k8s, channel: 2/stable, scale: 1, trust: true}
  grafana: {charm: grafana-k8s, channel: 2/stable, scale: 1, trust: true}
relations:
  - [metallb:metrics-endpoint, prometheus:metrics-endpoint]
  - [metallb:grafana-dashboard, grafana:grafana-dashboard]
  - [prometheus:grafana-source, grafana:grafana-source]

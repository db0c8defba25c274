# For a Prometheus in the cluster that Juju does not manage. See docs/monitoring.md.
rule_files: [metallb.yaml]  # from src/prometheus_alert_rules
scrape_configs:
  - job_name: metallb
    scheme: https  # before v0.16: http, without the next two keys
    authorization: {credentials_file: /var/run/secrets/kubernetes.io/serviceaccount/token}
    tls_config: {insecure_skip_verify: true}  # without a relation, each pod makes up a certificate
    kubernetes_sd_configs:
      - role: endpoints
        namespaces: {names: [metallb-system]}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_service_labelpresent_metallb_metrics], regex: "true", action: keep}
      - {source_labels: [__meta_kubernetes_endpoint_port_name], regex: .+, action: keep}
      - {source_labels: [__meta_kubernetes_endpoint_port_name], target_label: metallb_component}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}

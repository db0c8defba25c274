# For prometheus-operator. See docs/monitoring.md.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {name: metallb, namespace: metallb-system}
spec:
  selector:
    matchExpressions: [{key: metallb-metrics, operator: Exists}]
  endpoints:
    - &endpoint
      port: controller
      scheme: https  # before v0.16: http, without the next two keys
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: {insecureSkipVerify: true}  # without a relation, each pod makes up a certificate
      relabelings:
        - {sourceLabels: [__meta_kubernetes_endpoint_port_name], targetLabel: metallb_component}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    - {<<: *endpoint, port: speaker}
    - {<<: *endpoint, port: frr-k8s}
    - {<<: *endpoint, port: frr}

name: metallb
display-name: MetalLB
summary: LoadBalancer addresses for bare-metal Kubernetes, announced from the nodes you choose
description: |
  Installs MetalLB and places its speakers and controller by node selectors, tolerations,
  affinity and Juju constraints. Address pools, layer 2 and BGP are set through charm config.

  A change can be previewed first, and is made in safe stages. One that would cause an outage is
  held with the reason, and bad input changes nothing. The charm adopts a MetalLB from Helm or
  kubectl in place, says why a Service is unreachable, and gives COS metrics, alerts and a
  dashboard. Deploy with --trust.
website: https://metallb.io
assumes:
  - k8s-api
  - juju >= 3.3
provides:
  metrics-endpoint:
    interface: prometheus_scrape
    optional: true
    description: Scrape jobs for the controller and every speaker, with alert rules.
  grafana-dashboard:
    interface: grafana_dashboard
    optional: true
    description: A dashboard of pools, announcements, sessions, configuration and pods.

output "app_name" {
  description = "The application's name."
  value       = juju_application.metallb.name
}

output "application" {
  description = "The whole juju_application resource."
  value       = juju_application.metallb
}

output "provides" {
  description = "The endpoints that the charm provides, for a juju_integration."
  value = {
    grafana_dashboard = "grafana-dashboard"
    metrics_endpoint  = "metrics-endpoint"
  }
}

output "requires" {
  description = "The charm requires no endpoints."
  value       = {}
}

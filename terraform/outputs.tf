output "app_name" {
  description = "The application's name."
  value       = juju_application.metallb.name
}

output "application" {
  description = "The whole juju_application resource."
  value       = juju_application.metallb
}

output "provides" {
  description = "The charm has no endpoints."
  value       = {}
}

output "requires" {
  description = "The charm has no endpoints."
  value       = {}
}

resource "juju_application" "metallb" {
  name        = var.app_name
  model_uuid  = var.model_uuid
  config      = var.config
  constraints = var.constraints
  units       = var.units

  # MetalLB needs CRDs, cluster roles and a webhook configuration.
  trust = true

  # On Charmhub this name is still the old charm's: see README.md.
  charm {
    name     = "metallb"
    base     = var.base
    channel  = var.channel
    revision = var.revision
  }
}

# A plan cannot see the earlier constraints, and a warning at the change itself would come too late.
check "keep_on_removal" {
  assert {
    condition     = contains(["true", "t", "1"], try(lower(var.config["keep-on-removal"]), ""))
    error_message = <<-EOT
      A change of constraints replaces the application, which uninstalls MetalLB.
      Set keep-on-removal = true in config, and apply that before any such change.
    EOT
  }
}

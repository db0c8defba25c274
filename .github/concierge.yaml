# Not the microk8s preset, which turns on MicroK8s's own MetalLB.
juju:
  channel: 3.6/stable
  extra-bootstrap-args: --config bootstrap-timeout=1800
providers:
  microk8s:
    enable: true
    bootstrap: true
    addons: [dns, hostpath-storage, rbac]
host:
  snaps:
    charmcraft:  # pytest-operator refuses to start without it
      channel: latest/stable

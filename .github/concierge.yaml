# Not the microk8s preset, which turns on MicroK8s's own MetalLB.
juju:
  channel: 3.6/stable
providers:
  microk8s:
    enable: true
    bootstrap: true
    addons: [dns, hostpath-storage, rbac]

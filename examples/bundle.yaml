# Speakers on the tainted edge nodes of one zone, and the controller on a worker there.
# Try it first: metallb-charm preview --config examples/bundle.yaml --nodes examples/nodes.yaml
#
# Charmhub's `metallb` is still the old charm, which lacks most of these options. Until this one is
# published, give `charm` the path of the file that `charmcraft pack` makes, and drop `channel`.
bundle: kubernetes
applications:
  metallb:
    charm: metallb
    channel: latest/edge
    scale: 1
    trust: true
    constraints: tags=zone=a
    options:
      iprange: 192.0.2.240-192.0.2.250
      speaker-node-selector: edge=true
      speaker-tolerations: dedicated=edge:NoSchedule
      speaker-priority-class: system-node-critical

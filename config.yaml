# src/metallb_charm/config/options.py parses these.
options:
  # Placement
  node-selector:
    type: string
    default: ""
    description: |
      The `nodeSelector` of the speaker and controller pods: `edge=true zone=a`, or a YAML map.
      Added to `kubernetes.io/os=linux`. FRR-K8s's pods follow it too.
  speaker-node-selector:
    type: string
    default: ""
    description: |
      Extra `nodeSelector` labels for the speakers, added to `node-selector`.
  controller-node-selector:
    type: string
    default: ""
    description: |
      Extra `nodeSelector` labels for the controller, added to `node-selector`.
  tolerations:
    type: string
    default: ""
    description: |
      The `tolerations` of the speaker and controller pods: `dedicated=edge:NoSchedule`, or a YAML
      list.
  speaker-tolerations:
    type: string
    default: ""
    description: |
      Extra tolerations for the speakers, added to `tolerations`.
  controller-tolerations:
    type: string
    default: ""
    description: |
      Extra tolerations for the controller, added to `tolerations`.
  speaker-affinity:
    type: string
    default: ""
    description: |
      The speakers' `affinity`, as YAML or JSON. A pod term's `labelSelector` defaults to the
      speakers.
  controller-affinity:
    type: string
    default: ""
    description: |
      The controller's `affinity`, as YAML or JSON. A pod term's `labelSelector` defaults to the
      controller.
  controller-topology-spread:
    type: string
    default: ""
    description: |
      The controller's `topologySpreadConstraints`, as YAML. `labelSelector` defaults to the
      controller.
  speaker-pod-labels:
    type: string
    default: ""
    description: |
      Extra speaker pod labels: `team=network`, or a YAML map. They cannot replace MetalLB's.
  controller-pod-labels:
    type: string
    default: ""
    description: |
      Extra controller pod labels: `team=network`, or a YAML map. They cannot replace MetalLB's.
  speaker-pod-annotations:
    type: string
    default: ""
    description: |
      Extra speaker pod annotations: `team=network`, or a YAML map. They cannot replace MetalLB's.
  controller-pod-annotations:
    type: string
    default: ""
    description: |
      Extra controller pod annotations: `team=network`, or a YAML map. They cannot replace
      MetalLB's.
  speaker-priority-class:
    type: string
    default: ""
    description: |
      The speakers' `priorityClassName`, such as `system-node-critical`. The class must exist.
  controller-priority-class:
    type: string
    default: ""
    description: |
      The controller's `priorityClassName`, such as `system-cluster-critical`. The class must
      exist.
  speaker-resources:
    type: string
    default: ""
    description: |
      The speaker container's requests and limits, as YAML: `{requests: {cpu: 100m, memory:
      100Mi}}`.
  controller-resources:
    type: string
    default: ""
    description: |
      The controller container's requests and limits, as YAML: `{requests: {cpu: 100m, memory:
      100Mi}}`.
  speaker-on-control-plane:
    type: boolean
    default: true
    description: |
      Whether speakers tolerate the two control-plane taints.
  ignore-exclude-lb:
    type: boolean
    default: false
    description: |
      Also announce from nodes labelled `node.kubernetes.io/exclude-from-external-load-balancers`.
      Refused on v0.13, which ignores that label.
  maintenance-nodes:
    type: string
    default: ""
    description: |
      Nodes that stop announcing, for a drain or reboot: `edge-1,edge-2`. No pod restarts. Wait
      for `active` before switching one off.
  inherit-constraints:
    type: boolean
    default: true
    description: |
      Apply Juju's `tags` and `zones` constraints to MetalLB's pods, as node affinity.

  # Installation
  namespace:
    type: string
    default: metallb-system
    description: |
      MetalLB's namespace. It cannot change after installation.
  metallb-release:
    type: string
    default: v0.16.1
    description: |
      A bundled release (v0.13.10, v0.14.9, v0.15.3, v0.16.1), or another patch release from
      v0.13.9 or v0.14.4 on, which uses its minor version's manifest. The `v` is optional. A
      downgrade must be forced. Ignored with `manifest-override`.
  bgp-backend:
    type: string
    default: native
    description: |
      `native`, or `frr-k8s` for BFD, IPv6 and VRFs. `frr-k8s` needs v0.16, and is refused with a
      `manifest-override` that lacks it.
  image-registry:
    type: string
    default: ""
    description: |
      Replaces every image's registry host: `registry.example.com:5000/mirror`.
  image-pull-secrets:
    type: string
    default: ""
    description: |
      The pods' `imagePullSecrets`: names of Secrets in MetalLB's namespace, separated by commas
      or spaces.
  log-level:
    type: string
    default: info
    description: |
      For MetalLB and the bundled FRR-K8s: all, debug, info, warn, error or none. Above info,
      `diagnose` knows less about BGP sessions.
  network-policies:
    type: boolean
    default: false
    description: |
      Add a NetworkPolicy for a default-deny namespace, allowing only the controller's webhook,
      metrics and API server traffic.
  load-balancer-class:
    type: string
    default: ""
    description: |
      Serve only Services with this `loadBalancerClass`; when empty, only those without one.
  manifest-override:
    type: string
    default: ""
    description: |
      An official MetalLB manifest to use instead of `metallb-release`:
      `manifest-override=@metallb-native.yaml`.
  manifest-patches:
    type: string
    default: ""
    description: |
      Strategic merge patches as YAML documents, matched by `kind` and `metadata.name`. They
      override every other option.
  keep-on-removal:
    type: boolean
    default: false
    description: |
      Leave MetalLB running when the application is removed. A scale to zero does so anyway while
      a Service has an address.

  # Network
  iprange:
    type: string
    default: ""
    description: |
      CIDRs, ranges and single addresses for one layer 2 pool: `192.0.2.224/28,
      192.0.2.10-192.0.2.20`. The IPAddressPool and L2Advertisement are named
      `<model>-<application>`.
  l2-interfaces:
    type: string
    default: ""
    description: |
      Interfaces that announce the `iprange` pool, separated by commas or spaces. Empty means all.
  l2-node-selector:
    type: string
    default: ""
    description: |
      Labels of the nodes that announce the `iprange` pool: `edge=true`. Empty means every
      speaker's node.
  network-config:
    type: string
    default: ""
    description: |
      MetalLB resources as YAML documents: IPAddressPool, L2Advertisement, BGPAdvertisement,
      BGPPeer, Community, BFDProfile and, with FRR-K8s, FRRConfiguration. Removing a document
      deletes its resource.
  bgp-passwords:
    type: secret
    description: |
      A Juju secret granted to this application. A BGPPeer whose `passwordSecret.name` matches a
      key gets that value, without a final newline, as its password.

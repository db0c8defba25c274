options:
  # Placement
  node-selector:
    type: string
    default: ""
    description: |
      Labels that a node must have to run a speaker or the controller: `edge=true zone=a`, or a
      YAML map. It adds to `kubernetes.io/os=linux`.
  speaker-node-selector:
    type: string
    default: ""
    description: |
      Like `node-selector`, for the speakers alone. It adds to that option.
  controller-node-selector:
    type: string
    default: ""
    description: |
      Like `node-selector`, for the controller alone. It adds to that option.
  tolerations:
    type: string
    default: ""
    description: |
      Taints that the speakers and the controller tolerate: `dedicated=edge:NoSchedule`, or a
      YAML list of Kubernetes tolerations.
  speaker-tolerations:
    type: string
    default: ""
    description: |
      Like `tolerations`, for the speakers alone. It adds to that option.
  controller-tolerations:
    type: string
    default: ""
    description: |
      Like `tolerations`, for the controller alone. It adds to that option.
  speaker-affinity:
    type: string
    default: ""
    description: |
      A Kubernetes `affinity` for the speakers, as YAML or JSON. A pod term without a
      `labelSelector` means the speakers themselves.
  controller-affinity:
    type: string
    default: ""
    description: |
      A Kubernetes `affinity` for the controller, as YAML or JSON. A pod term without a
      `labelSelector` means the controller itself.
  controller-topology-spread:
    type: string
    default: ""
    description: |
      A YAML list of `topologySpreadConstraints` for the controller. One without a
      `labelSelector` counts the controller's own pods.
  speaker-pod-labels:
    type: string
    default: ""
    description: |
      Extra labels for the speaker's pods: `team=network`, or a YAML map. They cannot replace
      MetalLB's own.
  controller-pod-labels:
    type: string
    default: ""
    description: |
      Extra labels for the controller's pod: `team=network`, or a YAML map. They cannot replace
      MetalLB's own.
  speaker-pod-annotations:
    type: string
    default: ""
    description: |
      Extra annotations for the speaker's pods: `team=network`, or a YAML map. They cannot
      replace MetalLB's own.
  controller-pod-annotations:
    type: string
    default: ""
    description: |
      Extra annotations for the controller's pod: `team=network`, or a YAML map. They cannot
      replace MetalLB's own.
  speaker-priority-class:
    type: string
    default: ""
    description: |
      The name of an existing PriorityClass for the speakers, such as `system-node-critical`.
  controller-priority-class:
    type: string
    default: ""
    description: |
      The name of an existing PriorityClass for the controller, such as
      `system-cluster-critical`.
  speaker-resources:
    type: string
    default: ""
    description: |
      Requests and limits of the speaker's container, as YAML: `{requests: {cpu: 100m, memory:
      100Mi}}`.
  controller-resources:
    type: string
    default: ""
    description: |
      Requests and limits of the controller's container, as YAML: `{requests: {cpu: 100m,
      memory: 100Mi}}`.
  speaker-on-control-plane:
    type: boolean
    default: true
    description: |
      False drops the speakers' tolerations for the two control-plane taints.
  ignore-exclude-lb:
    type: boolean
    default: false
    description: |
      Announce also from nodes labelled
      `node.kubernetes.io/exclude-from-external-load-balancers`. Refused on v0.13, which has
      no such flag and ignores the label.
  maintenance-nodes:
    type: string
    default: ""
    description: |
      Names of nodes that announce nothing, so that they can be rebooted, such as `edge-1,edge-2`.
      No pod restarts. Wait for `active` before you switch one off.
  inherit-constraints:
    type: boolean
    default: true
    description: |
      Apply the node affinity that Juju makes from `--constraints` (`tags` and `zones`) to the
      speakers and the controller.

  # Installation
  namespace:
    type: string
    default: metallb-system
    description: |
      Where MetalLB runs. It cannot change once MetalLB is installed.
  metallb-release:
    type: string
    default: v0.16.1
    description: |
      A bundled release: v0.13.10, v0.14.9, v0.15.3 or v0.16.1. Another patch release, from v0.13.9
      or v0.14.4 on, runs its own images with its minor version's manifest. The `v` is optional. A
      downgrade is held. It has no effect beside `manifest-override`.
  bgp-backend:
    type: string
    default: native
    description: |
      What speaks BGP: native, or frr-k8s for BFD, IPv6 and VRFs. FRR-K8s needs v0.16,
      and is placed with the speakers. A `manifest-override` brings its own backend, so frr-k8s
      is refused beside one that lacks it.
  image-registry:
    type: string
    default: ""
    description: |
      Replaces the registry host of every image, and may have a port and a path:
      `registry.example.com:5000/mirror`.
  image-pull-secrets:
    type: string
    default: ""
    description: |
      Names of Secrets in MetalLB's namespace to pull images with, split by commas or spaces.
  log-level:
    type: string
    default: info
    description: |
      For the speakers, the controller and the bundled FRR-K8s: all, debug, info, warn, error
      or none. Above info, `diagnose` knows less about BGP sessions.
  network-policies:
    type: boolean
    default: false
    description: |
      Add the NetworkPolicy that MetalLB needs in a namespace that denies by default. The
      controller may then serve its webhook and metrics, reach the API server, and nothing else.
  load-balancer-class:
    type: string
    default: ""
    description: |
      Serve only the Services with this `loadBalancerClass`. When empty, serve only those
      without one.
  manifest-override:
    type: string
    default: ""
    description: |
      An official MetalLB manifest to use in place of `metallb-release`, such as that of a
      newer release: `manifest-override=@metallb-native.yaml`.
  manifest-patches:
    type: string
    default: ""
    description: |
      Strategic merge patches as YAML documents, as for kustomize. Each names its object by
      `kind` and `metadata.name`. They are applied after every other option, and so override them.
  keep-on-removal:
    type: boolean
    default: false
    description: |
      Leave MetalLB running when the application is removed. A scale to zero leaves it running
      anyway, if a Service has an address.

  # Network
  iprange:
    type: string
    default: ""
    description: |
      The addresses of one layer 2 pool: CIDRs, ranges and single addresses, such as
      `192.0.2.224/28, 192.0.2.10-192.0.2.20`. The pool and its advertisement are named
      `<model>-<application>`.
  l2-interfaces:
    type: string
    default: ""
    description: |
      The network interfaces that announce the `iprange` pool, split by commas or spaces. When
      empty, all do.
  l2-node-selector:
    type: string
    default: ""
    description: |
      Labels of the nodes that announce the `iprange` pool, spelled like `node-selector`. When
      empty, any speaker's node may.
  network-config:
    type: string
    default: ""
    description: |
      MetalLB's own resources as YAML documents: IPAddressPool, L2Advertisement,
      BGPAdvertisement, BGPPeer, Community and BFDProfile, and with FRR-K8s also FRRConfiguration.
      Removing a document deletes its resource.
  bgp-passwords:
    type: secret
    description: |
      A Juju secret that is granted to this application. A BGPPeer whose `passwordSecret.name`
      is one of its keys gets that key's value as its password, less a final newline.

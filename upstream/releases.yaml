# What differs between the bundled MetalLB releases, oldest first. The templates read nothing else.
# Each release starts from the one before it and states what changed.
v0.13.10: &v13
  fits_from: v0.13.9  # the oldest patch release that can run with this manifest
  webhook_service: webhook-service
  certificate_secret: webhook-server-cert
  metrics: {name: monitoring, port: 7472}
  health_port: null  # probes use the metrics port
  controller_flags: []
  knows_own_pod: []  # components that get METALLB_POD_NAME
  pod_listers: [speaker]
  pod_verbs: [list]
  webhook_resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  optional_crds: [addresspools]
  pool_counters: false
  memberlist_config: false
  service_selectors: false
  preferred_nodes: false
  added_by_patch_release: {}  # values that change from a later patch release on
  old_peers_deprecated: false
  peer_requires: [myASN, peerASN, peerAddress]
  peer_extras: []
  lowest_peer_port: 0
  frr_k8s: null  # the image tags of that backend, where it is bundled
  excluded_interfaces:
    [docker.*, cbr.*, dummy.*, virbr.*, lxcbr.*, veth.*, lo, ^cali.*, ^tunl.*, flannel.*,
     kube-ipvs.*, cni.*, ^nodelocaldns.*]

v0.14.9: &v14
  <<: *v13
  fits_from: v0.14.4
  webhook_service: metallb-webhook-service
  certificate_secret: metallb-webhook-cert
  controller_flags: [--tls-min-version=VersionTLS12]
  knows_own_pod: [speaker]
  pod_verbs: [get, list]
  webhook_resources: [validatingwebhookconfigurations]
  optional_crds: [servicel2statuses]
  old_peers_deprecated: true
  peer_requires: [myASN, peerAddress]
  peer_extras: [connectTime, disableMP, dynamicASN, enableGracefulRestart]
  excluded_interfaces:
    [^docker.*, ^cbr.*, ^dummy.*, ^virbr.*, ^lxcbr.*, ^veth.*, ^lo$, ^cali.*, ^tunl.*, ^flannel.*,
     ^kube-ipvs.*, ^cni.*, ^nodelocaldns.*]

v0.15.3: &v15
  <<: *v14
  fits_from: v0.15.0
  optional_crds: [servicel2statuses, servicebgpstatuses, configurationstates]
  pool_counters: true
  peer_requires: [myASN]
  peer_extras:
    [connectTime, disableMP, dynamicASN, enableGracefulRestart, interface, dualStackAddressFamily]
  lowest_peer_port: 1
  excluded_interfaces:
    [^docker.*, ^cbr.*, ^dummy.*, ^virbr.*, ^lxcbr.*, ^veth.*, ^lo$, ^cali.*, ^tunl.*, ^flannel.*,
     ^kube-ipvs.*, ^cni.*, ^nodelocaldns.*, ^lxc.*]

v0.16.1:
  <<: *v15
  fits_from: v0.16.0
  metrics: {name: metricshttps, port: 9120}
  health_port: 17472
  controller_flags: []
  knows_own_pod: [controller, speaker]
  pod_listers: [controller, speaker]
  memberlist_config: true
  service_selectors: true
  frr_k8s: {tag: v0.0.25, frr_tag: 10.4.3}
  peer_extras:
    [connectTime, disableMP, dynamicASN, enableGracefulRestart, interface, dualStackAddressFamily,
     localASN]
  added_by_patch_release:
    v0.16.2: {preferred_nodes: true}

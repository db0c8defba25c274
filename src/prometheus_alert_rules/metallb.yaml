# A related Prometheus narrows every selector to this application. docs/monitoring.md has the
# labels that the rules expect. The recorded series also feed the dashboard.
groups:
  - name: pools
    rules:
      # One series for each family, since a large IPv6 range hides a full IPv4 one, or overflows
      # the total. The gauges of a family outlive their pool, and v0.13 has none.
      - record: metallb:pool_addresses:size
        expr: |
          label_replace(metallb_allocator_ipv4_addresses_total > 0, "family", "IPv4", "", "")
            and ignoring (family) metallb_allocator_addresses_total
          or label_replace(metallb_allocator_ipv6_addresses_total > 0, "family", "IPv6", "", "")
            and ignoring (family) metallb_allocator_addresses_total
          or label_replace(metallb_allocator_addresses_total > 0, "family", "IP", "", "")
            unless ignoring (family) metallb_allocator_ipv4_addresses_total
      - record: metallb:pool_addresses:used
        expr: |
          (
            label_replace(metallb_allocator_ipv4_addresses_in_use_total, "family", "IPv4", "", "")
            or label_replace(metallb_allocator_ipv6_addresses_in_use_total, "family", "IPv6", "", "")
            or label_replace(metallb_allocator_addresses_in_use_total, "family", "IP", "", "")
          ) and metallb:pool_addresses:size

      - alert: MetalLBPoolNearlyFull
        expr: metallb:pool_addresses:used / metallb:pool_addresses:size >= 0.85 < 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: >-
            Pool {{ $labels.pool }} has given out {{ $value | humanizePercentage }} of its
            {{ $labels.family }} addresses
          description: Add a range to it, in iprange or network-config, before it runs out.

      # A warning, since no Service that has an address suffers. A pool of one is meant to be full.
      - alert: MetalLBPoolFull
        expr: metallb:pool_addresses:used >= (metallb:pool_addresses:size > 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has no free {{ $labels.family }} address
          description: >-
            A new Service will stay pending. Add a range to the pool, in iprange or
            network-config, or silence this alert if the pool is meant to be full.

  - name: sessions
    rules:
      # Only FRR's series have a vrf. Natively, v0.15.3 adds a series without a port that is 0 for
      # ever, and has no true one until the session first comes up. Pending prefixes are counted
      # for true sessions alone, so they also vouch for an IPv6 peer, whose port cannot be told.
      - record: metallb:bgp_session:up
        expr: |
          frrk8s_bgp_session_up
          or metallb_bgp_session_up{vrf!=""}
          or metallb_bgp_session_up{peer=~"[0-9.]+:[0-9]+"}
          or metallb_bgp_session_up and metallb_bgp_pending_prefixes_total
          or 0 * metallb_bgp_pending_prefixes_total
      - record: metallb:bfd_session:up
        expr: frrk8s_bfd_session_up or metallb_bfd_session_up

      - alert: MetalLBBGPSessionDown
        expr: metallb:bgp_session:up == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The BGP session from {{ $labels.node }} to {{ $labels.peer }} is down
          description: >-
            The peer has no routes through this node. Run the diagnose action, then check the
            router, and the peer's ASNs and password in network-config.

      - alert: MetalLBBFDSessionDown
        expr: metallb:bfd_session:up == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The BFD session from {{ $labels.node }} to {{ $labels.peer }} is down
          description: Check the link, and that the router runs BFD with this node on UDP port 3784.

      - alert: MetalLBBGPPeerLost
        expr: max by (juju_model_uuid, peer, vrf) (metallb:bgp_session:up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No node has a BGP session to {{ $labels.peer }}
          description: >-
            The peer has no route to any Service. Check the router, then run the diagnose action.

  - name: configuration
    rules:
      - record: metallb:config:rejected
        expr: metallb_k8s_client_config_stale_bool or frrk8s_k8s_client_config_stale_bool
      - record: metallb:config:loaded
        expr: metallb_k8s_client_config_loaded_bool or frrk8s_k8s_client_config_loaded_bool

      # Not loaded alone is no fault: a program that has been given nothing has loaded nothing.
      - alert: MetalLBConfigNotLoaded
        expr: metallb:config:rejected == 1 and metallb:config:loaded == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            The {{ $labels.metallb_component }}{{ with $labels.node }} on {{ . }}{{ end }}
            rejects its configuration and runs without one
          description: It serves no Service. Run the diagnose action, and mend what it names.

      # The gauge stays 1 when a bad change is undone, so after six hours the next alert takes over.
      - alert: MetalLBConfigRejected
        expr: |
          metallb:config:rejected == 1 and metallb:config:loaded == 1
          unless metallb:config:rejected offset 6h == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.metallb_component }}{{ with $labels.node }} on {{ . }}{{ end }}
            rejected a change of configuration
          description: >-
            It keeps the earlier one until it restarts, and then has none. Run the diagnose action.
            If that finds nothing, the change was undone and the next accepted one ends this alert.

      - alert: MetalLBConfigPossiblyStale
        expr: |
          metallb:config:rejected == 1 and metallb:config:loaded == 1
          and metallb:config:rejected offset 6h == 1
        labels: {severity: info}
        annotations:
          summary: >-
            The {{ $labels.metallb_component }}{{ with $labels.node }} on {{ . }}{{ end }}
            has accepted no configuration since it rejected one
          description: >-
            Run the diagnose action. If that finds nothing, the change was undone and the next
            accepted one ends this alert.

  - name: pods
    rules:
      - alert: MetalLBControllerDown
        expr: up{metallb_component="controller"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: MetalLB's controller does not answer
          description: >-
            Services keep their addresses, but new ones get none. See `juju status` for the cause.

      # Targets follow a node that has left only at the next update-status.
      - alert: MetalLBSpeakerDown
        expr: up{metallb_component="speaker"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The speaker on {{ $labels.node }} does not answer
          description: Check the node, then see `juju status` for the state of its pod.

      - alert: MetalLBAllSpeakersDown
        expr: max by (juju_model_uuid) (up{metallb_component="speaker"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No speaker answers
          description: Every address may be unreachable. See `juju status` for the cause.

      - alert: MetalLBFRRDown
        expr: up{metallb_component=~"frr|frr-k8s"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.metallb_component }} on {{ $labels.node }} does not answer"
          description: >-
            The node's BGP sessions are unknown. Check the node, then see `juju status`.

      - alert: MetalLBMetricsAbsent
        expr: absent(up{metallb_component="controller"}) or absent(up{metallb_component="speaker"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.metallb_component }} of MetalLB is being scraped
          description: >-
            See `juju status` for MetalLB and for what scrapes it. If metrics travel through a
            LoadBalancer address, that address may be down.

  - name: addresses
    interval: 1m  # a loss can be seen for only two minutes
    rules:
      # The value is the time, so that the last announcement can be compared with the last loss.
      - record: metallb:address:announced_at
        expr: time() * group by (juju_model_uuid, service, ip) (metallb_speaker_announced)
      # How many addresses are given out and not announced. Absent while the controller is.
      - record: metallb:addresses:unannounced
        expr: |
          sum by (juju_model_uuid) (metallb_allocator_addresses_in_use_total)
          - (
            count by (juju_model_uuid) (group by (juju_model_uuid, ip) (metallb_speaker_announced))
            or 0 * sum by (juju_model_uuid) (metallb_allocator_addresses_in_use_total)
          )
      # A Service that was deleted also gave its address back, so that count did not rise.
      - record: metallb:address:lost_at
        expr: |
          time() * sgn(metallb:address:announced_at offset 6m)
          unless on (juju_model_uuid, ip) last_over_time(metallb:address:announced_at[4m])
          unless on (juju_model_uuid) (
            min_over_time(metallb:addresses:unannounced[3m])
            <= max_over_time(metallb:addresses:unannounced[2m] offset 6m)
          )

      # In all ten minutes, because a speaker on a new node is scraped only after update-status.
      - alert: MetalLBAddressNotAnnounced
        expr: |
          max_over_time(metallb:address:lost_at[1d]) > max_over_time(metallb:address:announced_at[1d])
          unless on (juju_model_uuid) metallb:addresses:unannounced <= 0
        for: 6m
        labels: {severity: critical}
        annotations:
          summary: No node announces {{ $labels.ip }} of Service {{ $labels.service }} any more
          description: >-
            Run the diagnose action with service={{ $labels.service }}. A Service without a ready
            endpoint is not announced.

preview:
  description: |
    Dry-run the config: show the diff, pod restarts, the nodes that would announce each Service,
    warnings, and any hold (a safety check that stops the change). Secrets are hidden.
  params:
    config:
      type: string
      default: ""
      description: |
        Options to try on top of the current config, as a YAML map or `option=value` words. Needs
        `--string-args`: `preview --string-args config='{node-selector: edge=true}'`.
    without-nodes:
      type: string
      default: ""
      description: |
        Simulate draining or losing these nodes: `edge-1,edge-2`.
  additionalProperties: false
diagnose:
  description: |
    Show each Service's address and announcing nodes, or the cause and fix of its problem. Also
    shows BGP sessions, pool usage, pods, rollout progress and placement rules. Read-only.
  params:
    service:
      type: string
      default: ""
      description: |
        Show one Service in full: `namespace/name`.
    namespace:
      type: string
      default: ""
      description: |
        Only Services in this namespace.
    pool:
      type: string
      default: ""
      description: |
        Only Services that use or request this pool.
    node:
      type: string
      default: ""
      description: |
        Only this node's pods, BGP sessions, and the Services that it announces or might.
  additionalProperties: false
reconcile:
  description: |
    Apply the config now, and report whether the change is finished. Run it on the leader.
  params:
    force:
      type: boolean
      default: false
      description: |
        Override the safety checks that hold the change. This can cause an outage, so run
        `preview` first.
  additionalProperties: false
adopt:
  description: |
    Take over a MetalLB or resource from Helm, kubectl or another installer, in place. Replaced
    objects may be deleted. Safety checks still apply. Run it on the leader, after `preview`.
  additionalProperties: false
list-addresses:
  description: |
    Show each pool's size, usage and next free addresses, and each address's Services and
    announcing nodes. Read-only.
  additionalProperties: false
history:
  description: |
    List the last ten applied configs: when, what changed, and what was forced. Passwords are
    hidden.
  params:
    restore:
      type: integer
      default: 0
      description: |
        Return a script that restores the config with this number. Nothing changes until you run
        it.
  additionalProperties: false
list-images:
  description: |
    List the current config's images, for mirroring.
  additionalProperties: false

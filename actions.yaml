preview:
  description: |
    Show the plan: each field from and to, the stages in order, the pods that restart, the nodes
    that gain or lose a speaker, who would announce each Service, warnings, and any guard that
    would hold the change. Secrets are hidden. Writes nothing.
  params:
    config:
      type: string
      default: ""
      description: |
        Options to try on top of the current ones, as a YAML map or as `option=value` words. Pass
        `--string-args`, so that Juju leaves it as text:
        `preview --string-args config='{node-selector: edge=true}'`.
    without-nodes:
      type: string
      default: ""
      description: |
        Names of nodes, such as `edge-1,edge-2`. Shows what would happen if they were drained or
        lost: who announces each Service then, which go silent, and where the controller could run.
  additionalProperties: false
diagnose:
  description: |
    Show each Service's address and who announces it, or else the cause and the fix. Also BGP
    sessions, pool usage, the pods, the stage of a change that is under way, and the source of each
    placement rule. Writes nothing.
  params:
    service:
      type: string
      default: ""
      description: |
        Show this one Service in full. Write it as `namespace/name`.
    namespace:
      type: string
      default: ""
      description: |
        List only the Services in this namespace.
    pool:
      type: string
      default: ""
      description: |
        List only the Services that have an address from this pool, or ask for one.
    node:
      type: string
      default: ""
      description: |
        List only the Services that this node announces, or may where that is unknown, and only
        its pods and BGP sessions.
  additionalProperties: false
reconcile:
  description: |
    Apply the config now, without waiting for the next update-status, and say whether the change is
    finished. Run it on the leader.
  params:
    force:
      type: boolean
      default: false
      description: |
        Go ahead although a guard holds the change. This can cause an outage, so run `preview`
        first.
  additionalProperties: false
adopt:
  description: |
    Take over, in place, a MetalLB or a resource that Helm, kubectl or someone else made. It may
    delete what it replaces. Every guard against an outage still applies. Run it on the leader,
    after `preview`.
  additionalProperties: false
list-addresses:
  description: |
    Show each pool's size, use and next free addresses, and each address's Services and announcers.
    Writes nothing.
  additionalProperties: false
history:
  description: |
    List the last ten accepted configs: when, what changed, and what was forced. No password is
    shown.
  params:
    restore:
      type: integer
      default: 0
      description: |
        The number of a config in that list, to get the script that sets it again.
        Nothing changes until you apply that.
  additionalProperties: false
list-images:
  description: |
    List the images that the current config needs, for mirroring.
  additionalProperties: false

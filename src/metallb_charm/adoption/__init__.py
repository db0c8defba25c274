"""Moving to the charm from a MetalLB that Helm, kustomize or kubectl installed.

Start at `carry.carry`, which makes the config that `metallb-charm import` prints, or at
`losses.warnings`, which tells `preview` what `adopt` would lose.

    source        reads the objects, from a cluster or from the output of `helm template`
    foreign       gives their workloads our names and labels, so that the two can be compared
    differences   compares two workloads, and makes a strategic merge patch of the result
    settings      makes the options and `manifest-patches`
    network       makes `network-config`
    carry         puts the config together, with notes on what it leaves out
    losses        describes what the running workloads have and the desired ones lack

Throughout, "theirs" is the other installer's and "ours" is the charm's.
"""

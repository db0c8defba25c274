# A made-up cluster, in the shape of `kubectl get nodes -o yaml`.
apiVersion: v1
kind: List
items:
  - kind: Node
    metadata:
      name: edge-1
      labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, zone: a, edge: "true"}
    spec:
      taints: [{key: dedicated, value: edge, effect: NoSchedule}]
  - kind: Node
    metadata:
      name: edge-2
      labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, zone: b, edge: "true"}
    spec:
      taints: [{key: dedicated, value: edge, effect: NoSchedule}]
  - kind: Node
    metadata:
      name: edge-3
      labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, zone: a, edge: "true"}
    spec:
      taints: [{key: dedicated, value: edge, effect: NoSchedule}]
  - kind: Node
    metadata:
      name: worker-1
      labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, zone: a}
  - kind: Node
    metadata:
      name: worker-2
      labels: {kubernetes.io/os: linux, kubernetes.io/arch: amd64, zone: b}
    spec:
      unschedulable: true

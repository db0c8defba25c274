# What `metallb-charm preview` and `diagnose` need beside Kubernetes' own `view` role.
# Bind both to the user with ClusterRoleBindings. Neither lets them read a Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: metallb-reader
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list]
  - apiGroups: [metallb.io, frrk8s.metallb.io]
    resources: ["*"]
    verbs: [get, list]

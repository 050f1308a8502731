# All that the provider `kubernetes` needs in its namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cofferdam
rules:
  - { apiGroups: [batch], resources: [jobs], verbs: [create, delete] }
  - { apiGroups: [""], resources: [pods], verbs: [list, watch] }
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
  - { apiGroups: [""], resources: [configmaps], verbs: [get, create] }
  # Without this it works too, but cannot always say why a pod does not start.
  - { apiGroups: [""], resources: [events], verbs: [list] }

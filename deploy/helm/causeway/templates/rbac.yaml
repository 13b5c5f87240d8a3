apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "causeway.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "causeway.name" . }}
  labels:
    {{- include "causeway.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # Its UID marks the cluster's load balancers.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
---
# The Lease has the name and place of HCCM's and OCCM's, so that two controllers never work at once.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "causeway.name" . }}
  namespace: kube-system
  labels:
    {{- include "causeway.labels" . | nindent 4 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cloud-controller-manager], verbs: [get, update]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ include "causeway.name" $ }}
  {{- if eq . "Role" }}
  namespace: kube-system
  {{- end }}
  labels:
    {{- include "causeway.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ . }}
  name: {{ include "causeway.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "causeway.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}

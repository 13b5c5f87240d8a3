apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "causeway.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "causeway.selector" . | nindent 6 }}

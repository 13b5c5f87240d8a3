{{- define "causeway.name" -}}
{{- ternary .Release.Name (printf "%s-causeway" .Release.Name) (contains "causeway" .Release.Name) | trunc 63 | trimSuffix "-" | quote -}}
{{- end }}

{{- define "causeway.selector" -}}
app.kubernetes.io/name: causeway
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "causeway.labels" -}}
{{ include "causeway.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "causeway.metadata" -}}
name: {{ include "causeway.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "causeway.labels" . | nindent 2 }}
{{- end }}

{{- define "causeway.secret" -}}
{{- .Values.credentials.secretName | default (ternary "hcloud" "cloud-config" (eq .Values.provider "hcloud")) -}}
{{- end }}

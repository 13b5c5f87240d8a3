{{- $hcloud := eq .Values.provider "hcloud" }}
{{- $exposed := or .Values.monitoring.expose .Values.monitoring.podMonitor.enabled }}
{{- $credentials := .Values.credentials }}
{{- /* OCCM's path, so that a cloud.conf which names files beside itself still works. */}}
{{- $mount := "/etc/config" }}
{{- $env := dict }}
{{- if $hcloud }}
{{- $network := dict "name" (include "causeway.secret" .) "key" $credentials.networkKey "optional" (not .Values.routes.enabled) }}
{{- $env = dict "HCLOUD_TOKEN_FILE" (printf "%s/%s" $mount $credentials.tokenKey) "HCLOUD_METRICS_ENABLED" "false" "HCLOUD_NETWORK" (dict "valueFrom" (dict "secretKeyRef" $network)) }}
{{- end }}
{{- range $name, $value := .Values.env }}
{{- $_ := set $env $name $value }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "causeway.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  revisionHistoryLimit: 2
  strategy:
    # A pod holds its port on the host, so its successor may need the same Node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      {{- include "causeway.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "causeway.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "causeway.name" . }}
      # The CNI and CoreDNS wait for this controller, so it must need neither.
      hostNetwork: true
      dnsPolicy: Default
      priorityClassName: {{ .Values.priorityClassName | quote }}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        podAntiAffinity:
          # By host, since the Nodes have no zone until this controller has run.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "causeway.selector" . | nindent 18 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ccm
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --cloud-provider={{ .Values.provider }}
            {{- if not $hcloud }}
            - {{ printf "--cloud-config=%s/%s" $mount $credentials.cloudConfigKey | quote }}
            {{- end }}
            - {{ printf "--cluster-name=%s" .Values.clusterName | replace "$" "$$" | quote }}
            - --configure-cloud-routes={{ .Values.routes.enabled }}
            {{- with .Values.clusterCIDR }}
            - {{ printf "--cluster-cidr=%s" (nospace .) | quote }}
            {{- end }}
            - --leader-elect=true
            - --secure-port={{ .Values.port }}
            - --webhook-secure-port=0
            - --profiling=false
            # Only paths that are open to all are served, so nothing is looked up about clients.
            - --authentication-skip-lookup=true
            - --authorization-always-allow-paths=/healthz,/metrics
            {{- if not $exposed }}
            - --bind-address=127.0.0.1
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $env }}
          env:
            {{- range $name, $value := . }}
            {{- $source := ternary $value (dict "value" $value) (kindIs "map" $value) }}
            - name: {{ quote $name }}
              {{- if $source.valueFrom }}
              valueFrom:
                {{- toYaml $source.valueFrom | nindent 16 }}
              {{- else }}
              {{- /* toJson keeps a long ID from a values file out of exponent notation. */}}
              value: {{ ternary $source.value (toJson $source.value) (kindIs "string" $source.value) | quote }}
              {{- end }}
            {{- end }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ .Values.port }}}
          # On loopback, since a Node may have no address until this controller has run.
          startupProbe:
            httpGet: &healthz {scheme: HTTPS, host: 127.0.0.1, port: https, path: /healthz}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: *healthz
            timeoutSeconds: 5
          readinessProbe:
            httpGet: *healthz
            timeoutSeconds: 5
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: {{ $mount }}, readOnly: true}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: credentials
          secret:
            secretName: {{ include "causeway.secret" . | quote }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

# hcloud or openstack. Required.
provider: ""
# The pod range, or one of each IP family with a comma between. Routes are deleted only inside it.
# Required while routes are on.
clusterCIDR: ""
# Part of the names of what is made on OpenStack. Keep OCCM's cluster.name when you migrate.
clusterName: kubernetes

routes:
  # Turn this off if the CNI has an overlay.
  enabled: true

# The Secret must exist in the release's namespace. It is mounted whole, so a rotated credential is picked up.
credentials:
  # The default is HCCM's "hcloud" or OCCM's "cloud-config".
  secretName: ""
  tokenKey: token
  networkKey: network
  cloudConfigKey: cloud.conf

image:
  # No image is published. This is the name in the tarball that "make image" builds.
  repository: localhost/causeway/ccm
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each needs a Node of its own, so a cluster of one Node takes 1.
replicas: 2
# The port of /healthz and /metrics on the host. HCCM and OCCM use 10258, and may run beside this during a migration.
port: 10268

resources:
  requests:
    cpu: 100m
    memory: 80Mi
priorityClassName: system-cluster-critical
nodeSelector: {}
podLabels: {}
podAnnotations: {}

# These are added to the chart's own.
extraArgs: []
# By name: a plain value, or {value: ...} or {valueFrom: ...}, as in HCCM's chart.
env: {}
extraVolumes: []
extraVolumeMounts: []
tolerations: []

monitoring:
  # Serve /metrics on the host's addresses, without authentication. A PodMonitor implies it.
  expose: false
  # Put on the PodMonitor and the PrometheusRule, for Prometheus to select them.
  labels: {}
  podMonitor:
    enabled: false
  prometheusRule:
    enabled: false
  # A ConfigMap that Grafana's sidecar finds.
  dashboard:
    enabled: false

image:
  repository: gatekeeper # where you pushed the image from deploy/Dockerfile
  tag: "" # default: the chart's appVersion
  digest: "" # sha256:..., which is used in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
workers: 1
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# It covers the pause before stopping (5 s), the gate's drain (25 s), and handing back minted tokens.
terminationGracePeriodSeconds: 45

serviceAccount:
  create: false
  name: "" # default: the release's if it is created, or else the namespace's default
  annotations: {} # such as a cloud's workload identity
  automountToken: false # for a source that logs in with the pod's token, such as Vault

# NAME: the policy, as a mapping or as text. Replicas reload a change without a restart.
policies: {}
# More flags for `gatekeeper serve`.
extraArgs: []
# These are added to the gate's container and pod as they are.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# Existing Secrets. The chart makes none, so no key passes through Helm's history.
secrets:
  keys: gatekeeper-keys # the files from `gatekeeper ca init`
  # GATEKEEPER_STORE, GATEKEEPER_CONTROL_TOKEN, and whatever policies take `from: env:NAME`.
  env: gatekeeper-env
  files: "" # for `from: file:/secrets/KEY`

# An existing PersistentVolumeClaim, which OAuth refresh tokens need. All replicas must share it,
# so it has to be ReadWriteMany, with working flock.
refreshTokens:
  claim: ""

# For the Prometheus Operator. Its pods must be among networkPolicy.metrics.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

clusterDomain: cluster.local
# Required: a free IPv4 address in the cluster's service range. Sandboxes have no DNS.
clusterIP: ""

# A proxy port inside TLS, behind a load balancer, for sandboxes hosted elsewhere.
tls:
  advertise: "" # HOST:PORT as they reach it. Turns the port on
  secret: "" # a kubernetes.io/tls Secret. Default: a certificate from the gate's CA
  annotations: {}

networkPolicy:
  # Pods here with the label gatekeeper/role=sandbox reach the proxy port, and nothing else.
  sandboxNamespace: "" # default: the release's
  # Each list is of NetworkPolicy peers. An empty one admits nobody.
  control:
    - podSelector:
        matchLabels: {gatekeeper/role: controller}
  metrics:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  tls:
    - ipBlock: {cidr: 0.0.0.0/0}

# A SandboxTemplate for kubernetes-sigs/agent-sandbox.
agentSandbox:
  enabled: false
  runtimeClassName: gvisor
  image: python:3.13
  command: [sleep, infinity]
  trustConfigMap: gatekeeper-trust
  resources:
    limits: {cpu: "1", memory: 1Gi}
  ingress:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: agent-sandbox-system}
      podSelector:
        matchLabels: {app: sandbox-router}

# One sandbox with a gate of its own. Needs Kubernetes 1.29 or newer, and this secret:
#   kubectl create secret generic sandbox-secrets --from-file=github-token=FILE
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandbox-policy
data:
  policy.yaml: |
    version: 1
    allow:
      - host: api.github.com
        methods: [GET, HEAD]
    secrets:
      GITHUB_TOKEN:
        from: file:/secrets/github-token
        hosts: [api.github.com]
---
apiVersion: v1
kind: Pod
metadata:
  name: sandbox
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 35
  dnsConfig:
    options:
      - {name: ndots, value: "1"} # or each name is first tried, and refused, in every search domain
  securityContext:
    seccompProfile: {type: RuntimeDefault}

  initContainers:
    # If this fails, nothing after it starts.
    - name: firewall
      image: gatekeeper:0.2.0
      args:
        - firewall
        - sidecar
        - --user=1337
        - --transparent=127.0.0.1:3129
        - --dns=127.0.0.1:5353
        - --apply
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
      resources:
        requests: {cpu: 100m, memory: 64Mi}
        limits: {memory: 128Mi}

    # A native sidecar: it starts before the sandbox, and stops after it.
    - name: gate
      image: gatekeeper:0.2.0
      restartPolicy: Always
      args:
        - serve
        - --policy=/policy/policy.yaml
        - --transparent=127.0.0.1:3129
        - --dns=127.0.0.1:5353
        - --export-dir=/gate
      securityContext:
        runAsUser: 1337
        runAsGroup: 1337
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      # The file is written once the ports are bound. A status port would be the sandbox's to read.
      startupProbe:
        exec:
          command: [sh, -c, test -f /gate/env.sh]
        periodSeconds: 1
        failureThreshold: 60
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {memory: 1Gi}
      volumeMounts:
        - {name: policy, mountPath: /policy, readOnly: true}
        - {name: secrets, mountPath: /secrets, readOnly: true}
        - {name: state, mountPath: /var/lib/gatekeeper}
        - {name: exported, mountPath: /gate}

  containers:
    # Your workload. It must never run as user 1337, or be able to become it.
    - name: sandbox
      image: python:3.13
      command: [sh, -c, '. /gate/env.sh && exec "$@"', sandbox]
      args: [sleep, infinity]
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: exported, mountPath: /gate, readOnly: true}

  volumes:
    - name: policy
      configMap: {name: sandbox-policy}
    - name: secrets
      secret: {secretName: sandbox-secrets}
    - name: state
      emptyDir: {medium: Memory, sizeLimit: 8Mi} # the CA's key stays off the node's disk
    - name: exported
      emptyDir: {sizeLimit: 8Mi}

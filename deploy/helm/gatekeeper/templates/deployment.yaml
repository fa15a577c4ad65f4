{{- if and .Values.tls.secret (not .Values.tls.advertise) }}
{{- fail "tls.secret needs tls.advertise, which turns the port on" }}
{{- end }}
{{- $address := required "set clusterIP to a free address in the service range: sandboxes have no DNS to find the gateway with" .Values.clusterIP }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "gatekeeper.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "gatekeeper.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "gatekeeper.labels" . | fromYaml) .Values.podLabels | toJson }}
      {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9090" }}
      annotations: {{ merge (dict) .Values.podAnnotations $scrape | toJson }}
    spec:
      {{- with include "gatekeeper.serviceAccount" . }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      automountServiceAccountToken: {{ .Values.serviceAccount.automountToken }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1337
        runAsGroup: 1337
        fsGroup: 1337
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gatekeeper.labels" . | nindent 14 }}
      containers:
        - name: gate
          {{- if .Values.image.digest }}
          image: "{{ .Values.image.repository }}@{{ .Values.image.digest }}"
          {{- else }}
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          {{- end }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --policies=/policies
            - --state-dir=/keys
            - --workers={{ .Values.workers }}
            - --listen=0.0.0.0:3128
            - --advertise=http://{{ $address }}:3128
            - --control=0.0.0.0:3129
            - --protect={{ .Release.Name }}-control.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}:3129
            - --metrics=0.0.0.0:9090
            {{- if .Values.tls.advertise }}
            - --listen-tls=0.0.0.0:3443
            - --advertise-tls={{ .Values.tls.advertise }}
            {{- end }}
            {{- if .Values.tls.secret }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ quote .Values.secrets.env }}}
          env:
            # Named again, so that a pod without them does not start.
            {{- range list "GATEKEEPER_STORE" "GATEKEEPER_CONTROL_TOKEN" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef: {name: {{ quote $.Values.secrets.env }}, key: {{ . }}}
            {{- end }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: control, containerPort: 3129}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.tls.advertise }}
            - {name: tls, containerPort: 3443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 60
          # Not /readyz: a restart does not bring back the store or the log.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          lifecycle:
            # Until every node has stopped sending new connections here.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: policies, mountPath: /policies, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            {{- if .Values.secrets.files }}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if .Values.refreshTokens.claim }}
            - {name: refresh-tokens, mountPath: /keys/refresh-tokens}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: policies
          configMap: {name: {{ .Release.Name }}-policies}
        {{- with .Values.refreshTokens.claim }}
        - name: refresh-tokens
          persistentVolumeClaim: {claimName: {{ quote . }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
        {{- range $volume, $secret := dict "keys" .Values.secrets.keys "secrets" .Values.secrets.files "tls" .Values.tls.secret }}
        {{- if $secret }}
        - name: {{ $volume }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
        {{- end }}

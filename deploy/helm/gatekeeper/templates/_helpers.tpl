{{- define "gatekeeper.labels" -}}
app.kubernetes.io/name: gatekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gatekeeper.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary .Release.Name "" .Values.serviceAccount.create) }}
{{- end }}

{{- define "gatekeeper.sandboxNamespace" -}}
{{ .Values.networkPolicy.sandboxNamespace | default .Release.Namespace | quote }}
{{- end }}

{{/* A sandbox's one way out. It has no DNS: the cluster's would carry data out in names. */}}
{{- define "gatekeeper.sandboxEgress" -}}
- to:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
      podSelector:
        matchLabels: {{- include "gatekeeper.labels" . | nindent 10 }}
  ports:
    - {port: 3128, protocol: TCP}
{{- end }}

{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gatekeeper.serviceAccount" . | quote }}
  labels: {{- include "gatekeeper.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
{{- else if .Values.serviceAccount.annotations }}
{{- fail "serviceAccount.annotations needs serviceAccount.create" }}
{{- end }}

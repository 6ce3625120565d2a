apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
data:
  config.yaml: |
    {{- include "quotaledger.config" . | nindent 4 }}

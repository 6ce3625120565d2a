{{- /* The servers that keep nothing on disk. Values kept from an earlier chart have no api or console. */}}
{{- range $part := list "ledger" "api" "console" }}
{{- $values := default dict (index $.Values $part) }}
{{- if or (eq $part "ledger") $values.replicas }}
{{- $this := dict "root" $ "part" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "quotaledger.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "quotaledger.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "quotaledger.pod" $this | nindent 6 }}
      containers:
        - name: {{ $part }}
          args: [serve, --role, {{ join "," (default (list $part) $values.roles) | quote }}, --grpc, ":8081", --http, ":8080"]
          env:
            {{- include "quotaledger.env" $this | nindent 12 }}
          {{- include "quotaledger.container" $this | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $part }}
spec:
  selector:
    {{- include "quotaledger.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 8081, targetPort: grpc}
{{- end }}
{{- end }}

{{- $this := dict "root" . "part" "ledger" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-ledger
spec:
  replicas: {{ .Values.ledger.replicas }}
  selector:
    matchLabels:
      {{- include "quotaledger.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "quotaledger.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "quotaledger.pod" $this | nindent 6 }}
      containers:
        - name: ledger
          args: [serve, --role, {{ join "," .Values.ledger.roles | quote }}, --grpc, ":8081", --http, ":8080"]
          env:
            - {name: QUOTALEDGER_CONFIG, value: /etc/quotaledger/config.yaml}
          {{- include "quotaledger.container" $this | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-ledger
spec:
  selector:
    {{- include "quotaledger.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 8081, targetPort: grpc}

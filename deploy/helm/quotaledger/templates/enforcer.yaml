{{- $this := dict "root" . "part" "enforcer" }}
{{- $name := printf "%s-enforcer" .Release.Name }}
{{- with .Values.enforcer }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}-pods
  replicas: {{ .replicas }}
  # No enforcer is ready before the first release, and none depends on another.
  podManagementPolicy: Parallel
  # A journal that Kafka did not take in time is shipped by the next pod on its volume.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Retain}
  selector:
    matchLabels:
      {{- include "quotaledger.selector" $this | nindent 6 }}
  template:
    metadata:
      {{- include "quotaledger.podMetadata" $this | nindent 6 }}
    spec:
      {{- include "quotaledger.pod" $this | nindent 6 }}
      # Ten seconds more, for the calls in progress.
      terminationGracePeriodSeconds: {{ add .leaveSeconds .streamSeconds .drainSeconds 10 }}
      containers:
        - name: enforcer
          args: [serve, --role, enforcer, --data, /var/lib/quotaledger, --grpc, ":8081", --http, ":8080"]
          env:
            {{- include "quotaledger.env" $this | nindent 12 }}
            - {name: QUOTALEDGER_ENFORCER_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: QUOTALEDGER_ENFORCER_COUNT, value: "{{ max 1 .replicas }}"}
            - {name: QUOTALEDGER_ENFORCER_EXT_PROC_DRAIN, value: "{{ .streamSeconds }}s"}
            - {name: QUOTALEDGER_ENFORCER_DRAIN, value: "{{ .drainSeconds }}s"}
          lifecycle:
            preStop: {sleep: {seconds: {{ .leaveSeconds }}}}
          {{- include "quotaledger.container" $this | nindent 10 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .storage.size }}}
{{- end }}
{{- /* The second has an address for each pod: gRPC through one virtual address would stay with one enforcer. */}}
{{- range $suffix := list "" "-pods" }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}{{ $suffix }}
spec:
  {{- if $suffix }}
  clusterIP: None
  {{- end }}
  selector:
    {{- include "quotaledger.selector" $this | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: grpc, port: 8081, targetPort: grpc}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "quotaledger.selector" $this | nindent 6 }}

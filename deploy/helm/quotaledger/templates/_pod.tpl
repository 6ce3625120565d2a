{{/* Each of these takes (dict "root" $ "part" NAME), where NAME is enforcer or ledger. */}}

{{- define "quotaledger.selector" -}}
app.kubernetes.io/name: quotaledger
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "quotaledger.podMetadata" -}}
labels:
  {{- include "quotaledger.selector" . | nindent 2 }}
annotations:
  {{- /* The config is read at start, so a change must replace the pods. */}}
  checksum/config: {{ toYaml .root.Values.config | sha256sum | quote }}
  {{- with .root.Values.podAnnotations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "quotaledger.pod" -}}
automountServiceAccountToken: false
# A Service's own variables would be read as settings: both start with QUOTALEDGER_.
enableServiceLinks: false
imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
nodeSelector: {{ toJson .root.Values.nodeSelector }}
tolerations: {{ toJson .root.Values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        {{- include "quotaledger.selector" . | nindent 8 }}
volumes:
  - {name: config, configMap: {name: {{ .root.Release.Name | quote }}}}
  - {name: tmp, emptyDir: {}}
  {{- with .root.Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "quotaledger.container" -}}
{{- $values := .root.Values -}}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty $values.config.tls)) -}}
image: {{ required "set image to one built from the Dockerfile, as REPOSITORY:TAG" $values.image | quote }}
envFrom:
  - secretRef: {name: {{ required "set secret to the name of a Secret that holds QUOTALEDGER_KEYS_TICKETS" $values.secret | quote }}}
ports:
  - {name: http, containerPort: 8080}
  - {name: grpc, containerPort: 8081}
startupProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
  periodSeconds: 2
resources: {{ toJson (index $values .part).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: config, mountPath: /etc/quotaledger/config.yaml, subPath: config.yaml, readOnly: true}
  - {name: tmp, mountPath: /tmp}
  {{- if eq .part "enforcer" }}
  - {name: data, mountPath: /var/lib/quotaledger}
  {{- end }}
  {{- with $values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

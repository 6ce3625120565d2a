{{- define "quotaledger.config" -}}
{{- $file := fromYaml (default "" .Values.configFile) }}
{{- with $file.Error }}{{ fail (printf "configFile is not YAML: %s" .) }}{{ end }}
{{- toYaml (mergeOverwrite $file (deepCopy (default dict .Values.config))) }}
{{- end }}

{{/* Each of the rest takes (dict "root" $ "part" NAME), where NAME is enforcer, ledger, api or console. */}}

{{- define "quotaledger.selector" -}}
app.kubernetes.io/name: quotaledger
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "quotaledger.podMetadata" -}}
labels:
  {{- include "quotaledger.selector" . | nindent 2 }}
annotations:
  {{- /* A process reads callers and trusted keys again by itself. Any other change must replace the pods. */}}
  {{- $config := include "quotaledger.config" .root | fromYaml }}
  checksum/config: {{ list (omit $config "callers" "keys") (omit (default dict $config.keys) "trusted") | toYaml | sha256sum | quote }}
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
  {{- with (index .root.Values .part).overlay }}
  {{- /* 288 is the mode 0440. */}}
  - {name: quotaledger-overlay, secret: {secretName: {{ quote . }}, defaultMode: 288}}
  {{- end }}
  - {name: tmp, emptyDir: {}}
  {{- with .root.Values.volumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "quotaledger.env" -}}
- {name: QUOTALEDGER_CONFIG, value: /run/quotaledger/config/config.yaml}
{{- if (index .root.Values .part).overlay }}
- {name: QUOTALEDGER_OVERLAY, value: /run/quotaledger/overlay/overlay.yaml}
{{- end }}
{{- end }}

{{- define "quotaledger.container" -}}
{{- $values := .root.Values -}}
{{- $overlay := (index $values .part).overlay -}}
{{- $scheme := ternary "HTTPS" "HTTP" (not (empty (include "quotaledger.config" .root | fromYaml).tls)) -}}
image: {{ required "set image to one built from the Dockerfile, as REPOSITORY:TAG" $values.image | quote }}
{{- if $values.secret }}
envFrom:
  - secretRef: {name: {{ quote $values.secret }}}
{{- else if not $overlay }}
{{- fail (printf "set %s.overlay to the name of a Secret made from init's folder, or secret to one that holds QUOTALEDGER_KEYS_TICKETS" .part) }}
{{- end }}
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
  {{- /* The kubelet updates a mounted folder, and never a file mounted by subPath. The second is for scripts that name it. */}}
  - {name: config, mountPath: /run/quotaledger/config, readOnly: true}
  - {name: config, mountPath: /etc/quotaledger/config.yaml, subPath: config.yaml, readOnly: true}
  {{- if $overlay }}
  - {name: quotaledger-overlay, mountPath: /run/quotaledger/overlay, readOnly: true}
  {{- end }}
  - {name: tmp, mountPath: /tmp}
  {{- if eq .part "enforcer" }}
  - {name: data, mountPath: /var/lib/quotaledger}
  {{- end }}
  {{- with $values.volumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* What the app's Pods and those of its Jobs have in common. */}}

{{/* A value as the container should see it: Kubernetes would expand $(NAME), and Helm would print 1e+06. */}}
{{- define "thalweg.literal" -}}
{{ if kindIs "string" . }}{{ replace "$" "$$" . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{- define "thalweg.podSettings" -}}
# A Service would otherwise add variables, and one named thalweg-something would pass for a setting.
enableServiceLinks: false
automountServiceAccountToken: {{ .Values.automountServiceAccountToken }}
securityContext: {{ toJson .Values.podSecurityContext }}
{{- range $field := list "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "thalweg.containerSettings" -}}
{{- $image := .Values.image -}}
name: thalweg
image: "{{ $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}{{ with $image.digest }}@{{ . }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
command: [thalweg]
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "thalweg.kafkaArgs" -}}
{{- range $name, $value := .Values.kafka.settings }}
- {{ printf "--kafka=%s=%s" $name (include "thalweg.literal" $value) | quote }}
{{- end }}
{{- range $name, $_ := .Values.kafka.secrets }}
- --kafka={{ $name }}{{ if not (hasSuffix ".location" $name) }}.file{{ end }}=/etc/thalweg/secrets/kafka/{{ $name }}
{{- end }}
{{- end }}

{{- define "thalweg.connectionEnv" -}}
- name: THALWEG_APP
  value: {{ quote .Values.app }}
- name: THALWEG_BROKERS
  value: {{ quote .Values.brokers }}
{{- with .Values.replicationFactor }}
- name: THALWEG_REPLICATION_FACTOR
  value: {{ quote . }}
{{- end }}
{{- with .Values.schemaRegistry.url }}
- name: THALWEG_SCHEMA_REGISTRY
  value: {{ include "thalweg.literal" . | quote }}
{{- end }}
{{- range $name, $_ := .Values.schemaRegistry.secrets }}
- name: THALWEG_SCHEMA_REGISTRY_{{ upper $name }}_FILE
  value: /etc/thalweg/secrets/registry/{{ $name }}
{{- end }}
{{- end }}

{{/* Each mounted secret, by its path under /etc/thalweg/secrets. */}}
{{- define "thalweg.secrets" -}}
{{- range $name, $source := .Values.kafka.secrets }}
kafka/{{ $name }}: {{ toJson $source }}
{{- end }}
{{- range $name, $source := .Values.schemaRegistry.secrets }}
registry/{{ $name }}: {{ toJson $source }}
{{- end }}
{{- with .Values.queries.token }}
token: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "thalweg.volumeMounts" -}}
- name: tmp
  mountPath: /tmp
{{- if include "thalweg.secrets" . }}
- name: secrets
  mountPath: /etc/thalweg/secrets
  readOnly: true
{{- end }}
{{- range .Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "thalweg.volumes" -}}
- name: tmp
  emptyDir: {}
{{- with include "thalweg.secrets" . | fromYaml }}
- name: secrets
  projected:
    sources:
      {{- range $path, $source := . }}
      - secret:
          name: {{ quote $source.secret }}
          items:
            - key: {{ quote $source.key }}
              path: {{ $path }}
      {{- end }}
{{- end }}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The Pod of a Job that runs one command. Takes the root as `root`, the command's words as `args`, and any `env`. */}}
{{- define "thalweg.jobPod" -}}
{{- $args := .args -}}
{{- $env := .env -}}
{{- with .root -}}
metadata:
  labels:
    {{- include "thalweg.releaseSelector" . | nindent 4 }}
    app.kubernetes.io/component: {{ first $args }}
    {{- with .Values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations: {{ toJson .Values.podAnnotations }}
spec:
  restartPolicy: Never
  {{- include "thalweg.podSettings" . | nindent 2 }}
  containers:
    - {{- include "thalweg.containerSettings" . | nindent 6 }}
      args:
        {{- toYaml $args | nindent 8 }}
        {{- include "thalweg.kafkaArgs" . | indent 8 }}
      env:
        {{- include "thalweg.connectionEnv" . | nindent 8 }}
        {{- with $env }}{{ toYaml . | nindent 8 }}{{ end }}
        {{- with .Values.extraEnv }}{{ toYaml . | nindent 8 }}{{ end }}
      volumeMounts:
        {{- include "thalweg.volumeMounts" . | nindent 8 }}
  volumes:
    {{- include "thalweg.volumes" . | nindent 4 }}
{{- end }}
{{- end }}

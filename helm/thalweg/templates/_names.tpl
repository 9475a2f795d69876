{{/* A StatefulSet with a name of over 52 characters is accepted, and then gets no Pods. A Service's may have no dots. */}}
{{- define "thalweg.name" -}}
{{ .Release.Name | replace "." "-" | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "thalweg.peers" -}}
{{ include "thalweg.name" . }}-peers
{{- end }}

{{- define "thalweg.releaseSelector" -}}
app.kubernetes.io/name: thalweg
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The Pods that run the app, and not those of its Jobs. */}}
{{- define "thalweg.appSelector" -}}
{{ include "thalweg.releaseSelector" . }}
app.kubernetes.io/component: app
{{- end }}

{{- define "thalweg.labels" -}}
{{ include "thalweg.releaseSelector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The PromQL matchers for this release's series, as the ServiceMonitor labels them. */}}
{{- define "thalweg.series" -}}
{{- if not .Values.serviceMonitor.enabled }}
{{- fail "alerts and dashboard read what the ServiceMonitor scrapes: set serviceMonitor.enabled too" }}
{{- end -}}
namespace="{{ .Release.Namespace }}",job="{{ include "thalweg.peers" . }}"
{{- end }}

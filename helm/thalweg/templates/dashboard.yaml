{{- define "thalweg.dashboard" -}}
{{- $series := include "thalweg.series" . }}
{{- $title := printf "thalweg: %s in %s" .Release.Name .Release.Namespace -}}
title: {{ quote $title }}
uid: thalweg-{{ sha256sum $title | trunc 16 }}
schemaVersion: 39
refresh: 30s
time: {from: now-1h, to: now}
templating:
  list:
    - {name: source, label: Data source, type: datasource, query: prometheus}
panels:
  {{- range $index, $panel := .Files.Get "panels.yaml" | fromYamlArray }}
  - id: {{ add1 $index }}
    type: timeseries
    title: {{ quote $panel.title }}
    gridPos: {"x": {{ mul 8 (mod $index 3) }}, "y": {{ mul 8 (div $index 3) }}, "w": 8, "h": 8}
    datasource: {type: prometheus, uid: "${source}"}
    fieldConfig:
      defaults: {unit: {{ $panel.unit }}, min: 0}
      overrides: []
    targets:
      {{- range $legend, $query := $panel.queries }}
      - refId: {{ sha256sum $legend | trunc 4 | quote }}
        legendFormat: {{ quote $legend }}
        expr: {{ replace "SERIES" $series $query | quote }}
      {{- end }}
  {{- end }}
{{- end }}

{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "thalweg.name" . }}-dashboard
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
    {{- with .Values.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{ .Release.Namespace }}-{{ include "thalweg.name" . }}.json: |
    {{- include "thalweg.dashboard" . | fromYaml | toPrettyJson | nindent 4 }}
{{- end }}

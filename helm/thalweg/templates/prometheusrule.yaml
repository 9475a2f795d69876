{{- if .Values.alerts.enabled }}
{{- $series := include "thalweg.series" . }}
{{- $size := .Values.persistence.size }}
{{- $units := dict "M" "1e6" "G" "1e9" "T" "1e12" "Mi" "2^20" "Gi" "2^30" "Ti" "2^40" }}
{{- $volume := printf "%s * %s" (regexFind "[0-9.]+" $size) (get $units (regexFind "[A-Za-z]+" $size)) }}
{{- $fewestPods := ternary .Values.autoscaling.minReplicas .Values.replicas .Values.autoscaling.enabled }}
{{- $hasRoomForStandbys := gt (int $fewestPods) (int .Values.standbys) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "thalweg.name" . | quote }}
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
    {{- with .Values.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: thalweg
      rules:
        {{- range .Files.Get "alerts.yaml" | fromYamlArray }}
        {{- if or $hasRoomForStandbys (ne .alert "ThalwegStandbysMissing") }}
        - alert: {{ .alert }}
          expr: {{ .expr | replace "VOLUME" $volume | replace "SERIES" $series | quote }}
          for: {{ .for }}
          labels:
            severity: {{ .severity }}
            release: {{ quote $.Release.Name }}
          annotations:
            summary: {{ quote .summary }}
        {{- end }}
        {{- end }}
{{- end }}

{{- if .Values.reset.enabled }}
{{- $args := list "reset" }}
{{- with .Values.reset.to }}{{ $args = append $args (printf "--to=%s" .) }}{{ end }}
{{- if .Values.reset.confirm }}{{ $args = append $args "--yes" }}{{ end }}
apiVersion: batch/v1
kind: Job
metadata:
  # A Job cannot be changed, so each revision has its own.
  name: {{ include "thalweg.name" . }}-reset-{{ .Release.Revision }}
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
    app.kubernetes.io/component: reset
spec:
  # It is refused until the Pods have stopped and their sessions have expired. Six retries span ten minutes.
  backoffLimit: 6
  template:
    {{- include "thalweg.jobPod" (dict "root" . "args" $args) | nindent 4 }}
{{- end }}

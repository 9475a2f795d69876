{{- /* A reset is the way past a failing check, so it is not checked itself. A rescale makes its own check. */}}
{{- if and .Values.check.enabled (not (include "thalweg.stopped" .)) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "thalweg.name" . }}-check
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
    app.kubernetes.io/component: check
  annotations:
    helm.sh/hook: pre-upgrade
    # One that failed stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    {{- include "thalweg.jobPod" (dict "root" . "args" (list "check")) | nindent 4 }}
{{- end }}

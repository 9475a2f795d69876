{{- $confirmed := include "thalweg.stopped" . }}
{{- $due := and (include "thalweg.operation" .) (not (include "thalweg.isRepeated" .)) }}
{{- if $due }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "thalweg.operationJob" . }}
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
    app.kubernetes.io/component: {{ include "thalweg.operation" . }}
  {{- if $confirmed }}
  annotations:
    {{- if .Release.IsUpgrade }}
    # A rollback makes a revision's resources again, but does not run this hook.
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
    {{- else }}
    # Argo CD renders every sync as an install, and would run a hook each time. So this Job stays, as the record
    # that its request has been made.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    argocd.argoproj.io/compare-options: IgnoreExtraneous
    {{- end }}
  {{- end }}
spec:
  # It is refused until the Pods have stopped and their sessions have expired. Six retries span ten minutes.
  backoffLimit: 6
  # One that cannot start must not wait for a later day.
  activeDeadlineSeconds: {{ add (ternary 1800 21600 (default false .Values.reset.enabled)) .Values.terminationGracePeriodSeconds }}
  template:
    {{- include "thalweg.operationPod" . | nindent 4 }}
{{- end }}

{{- $name := printf "%s-confirmed" (include "thalweg.name" .) }}
{{- /* An upgrade would not delete one that a failed revision has made, so it is emptied. */}}
{{- if or (and $due $confirmed) (lookup "v1" "Secret" .Release.Namespace $name).data }}
---
# The Job outlives its revision, but this does not, and the Job's Pods cannot start without it.
# It is a Secret only because whoever runs Helm may already write those.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
{{- if and $due $confirmed }}
data:
  {{ include "thalweg.request" . | quote }}: {{ include "thalweg.requestId" . | b64enc | quote }}
{{- end }}
{{- end }}

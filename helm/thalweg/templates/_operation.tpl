{{/*
An operation is a reset or a rescale. It rewrites state, and whatever a chart renders can be applied again: by a rollback,
by --reuse-values or by a sync. The command serves each request once. An image of release 0.1.0 does not, and a request
may be called off before its command has ever run, so these also keep a repeated request from getting a Job.
*/}}

{{/* --reuse-values leaves out the defaults of values that the chart did not have before, such as `rescale`. */}}
{{- define "thalweg.operation" -}}
{{- $rescale := (default dict .Values.rescale).enabled }}
{{- if and .Values.reset.enabled $rescale }}{{ fail "set only one of reset.enabled and rescale.enabled" }}{{ end }}
{{- if .Values.reset.enabled }}reset{{ else if $rescale }}rescale{{ end }}
{{- end }}

{{- define "thalweg.stopped" -}}
{{- with include "thalweg.operation" . }}{{ if (get $.Values .).confirm }}true{{ end }}{{ end }}
{{- end }}

{{/* The operation's command without --yes, as a list. */}}
{{- define "thalweg.operationArgs" -}}
- {{ include "thalweg.operation" . }}
{{- if .Values.reset.enabled }}
{{- with .Values.reset.to }}
- {{ printf "--to=%s" (include "thalweg.literal" .) | quote }}
{{- end }}
{{- range .Values.reset.keep }}
{{- if not $.Values.reset.to }}{{ fail "reset.keep needs reset.to" }}{{ end }}
- {{ printf "--keep=%s" (include "thalweg.literal" .) | quote }}
{{- end }}
{{- else }}
- --slots={{ int .Values.rescale.slots }}
{{- end }}
{{- end }}

{{- define "thalweg.requestId" -}}
{{- $id := (get .Values (include "thalweg.operation" .)).id }}
{{- if kindIs "string" $id }}{{ default "helm" $id }}{{ else if kindIs "invalid" $id }}helm{{ else }}{{ int64 $id }}{{ end }}
{{- end }}

{{/* Takes a list of the release's name, a command and an id. */}}
{{- define "thalweg.digest" -}}
{{ toJson . | sha256sum | trunc 8 }}
{{- end }}

{{- define "thalweg.request" -}}
{{ include "thalweg.digest" (list .Release.Name (include "thalweg.operationArgs" . | fromYamlArray) (include "thalweg.requestId" .)) }}
{{- end }}

{{/* Takes the root as `root`, and a revision's number as `number`. */}}
{{- define "thalweg.revisionStatus" -}}
{{- $record := printf "sh.helm.release.v1.%s.v%v" .root.Release.Name .number }}
{{- lookup "v1" "Secret" .root.Release.Namespace $record | dig "metadata" "labels" "status" "" }}
{{- end }}

{{/* Whether the cluster holds what version 0.1.0 of this chart made. */}}
{{- define "thalweg.replacesFirstChart" -}}
{{- $service := lookup "v1" "Service" .Release.Namespace (include "thalweg.name" .) }}
{{- if and .Release.IsUpgrade (eq "thalweg-0.1.0" (dig "metadata" "labels" "helm.sh/chart" "" $service)) }}true{{ end }}
{{- end }}

{{/* The request that a Job of chart 0.1.0 in the cluster confirms, if there is one. */}}
{{- define "thalweg.firstChartsRequest" -}}
{{- $request := "" }}
{{- if include "thalweg.replacesFirstChart" . }}
{{- range (lookup "batch/v1" "Job" .Release.Namespace "").items }}
{{- $args := dig "args" list (first .spec.template.spec.containers) }}
{{- if and (eq $.Release.Name (dig "labels" "app.kubernetes.io/instance" "" .metadata)) (has "--yes" $args) }}
{{- $words := slice $args 0 (ternary 1 2 (eq "--yes" (index $args 1))) }}
{{- $request = include "thalweg.digest" (list $.Release.Name $words "helm") }}
{{- end }}
{{- end }}
{{- end }}
{{- $request }}
{{- end }}

{{/*
What to make of a confirmation, as YAML. `repeated` says that it is left over from an earlier revision. `again` names the
plan that it answers, since to confirm a plan that was just shown is to ask anew, whatever was served before.
*/}}
{{- define "thalweg.confirmation" -}}
{{- $repeated := false }}
{{- $again := "" }}
{{- if and .Release.IsUpgrade (include "thalweg.stopped" .) }}
{{- $name := include "thalweg.name" . }}
{{- $request := include "thalweg.request" . }}
{{- $previous := sub .Release.Revision 1 }}
{{- $pods := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- $planned := dig "metadata" "annotations" (printf "thalweg/plan-%s" $request) "" $pods }}
{{- $record := lookup "v1" "Secret" .Release.Namespace (printf "%s-request-%s" $name $request) }}
{{- $plan := printf "%s-%s" (dig "metadata" "uid" "" $pods) $planned }}
{{- $answered := dig "metadata" "annotations" "thalweg/again" "" $record }}
{{- if and (eq "deployed" (include "thalweg.revisionStatus" (dict "root" . "number" $planned))) (ne $plan $answered) }}
  {{- $again = $plan }}
{{- else if $record }}
  {{- /* Only the very next revision may try again what has not succeeded. */}}
  {{- $job := lookup "batch/v1" "Job" .Release.Namespace (include "thalweg.operationJob" .) }}
  {{- $unfinished := and $job (not (dig "status" "succeeded" 0 $job)) }}
  {{- $asked := dig "annotations" "thalweg/revision" "" $record.metadata }}
  {{- $repeated = not (and $unfinished (eq (toString $previous) $asked)) }}
  {{- $again = $answered }}
{{- else }}
  {{- /* An install and chart 0.1.0 leave no record, so their Jobs must tell. */}}
  {{- $installed := lookup "batch/v1" "Job" .Release.Namespace (include "thalweg.installedJob" .) }}
  {{- $repeated = or $installed (eq $request (include "thalweg.firstChartsRequest" .)) }}
  {{- /* After a failed upgrade, --reuse-values takes older values, and the Job of chart 0.1.0 is gone. */}}
  {{- $failed := eq "failed" (include "thalweg.revisionStatus" (dict "root" . "number" $previous)) }}
  {{- if and $failed .Values.reset.enabled (include "thalweg.replacesFirstChart" .) }}
    {{- $repeated = or $repeated (eq "helm" (include "thalweg.requestId" .)) }}
  {{- end }}
{{- end }}
{{- end }}
repeated: {{ not (not $repeated) }}
again: {{ quote $again }}
{{- end }}

{{- define "thalweg.isRepeated" -}}
{{ if (include "thalweg.confirmation" . | fromYaml).repeated }}true{{ end }}
{{- end }}

{{- define "thalweg.operationPod" -}}
{{- $args := include "thalweg.operationArgs" . | fromYamlArray }}
{{- $env := list }}
{{- if include "thalweg.stopped" . }}
{{- $args = append $args "--yes" }}
{{- /* Variables, since release 0.1.0 would refuse the flags. No Pod can start once the Secret has lost this key. */}}
{{- $secret := dict "name" (printf "%s-confirmed" (include "thalweg.name" .)) "key" (include "thalweg.request" .) }}
{{- $env = list (dict "name" "THALWEG_REQUEST" "valueFrom" (dict "secretKeyRef" $secret)) }}
{{- with (include "thalweg.confirmation" . | fromYaml).again }}
{{- $env = append $env (dict "name" "THALWEG_AGAIN" "value" .) }}
{{- end }}
{{- end }}
{{- if eq "rescale" (include "thalweg.operation" .) }}
{{- $env = append $env (dict "name" "THALWEG_GUARANTEE" "value" .Values.guarantee) }}
{{- end }}
{{- include "thalweg.jobPod" (dict "root" . "args" $args "env" $env) }}
{{- end }}

{{- define "thalweg.installedJob" -}}
{{ include "thalweg.name" . | trunc 46 | trimSuffix "-" }}-{{ include "thalweg.operation" . }}-{{ include "thalweg.request" . }}
{{- end }}

{{- define "thalweg.operationJob" -}}
{{- $name := include "thalweg.name" . }}
{{- if not (include "thalweg.stopped" .) }}
{{- /* A Job cannot be changed, and under `helm template` the revision is always 1. */}}
{{- $digest := include "thalweg.digest" (list .Release.Name .Release.Revision (include "thalweg.operationPod" .)) }}
{{- $name | trunc 48 | trimSuffix "-" }}-plan-{{ $digest }}
{{- else if .Release.IsUpgrade }}
{{- $name }}-{{ include "thalweg.operation" . }}
{{- else }}
{{- include "thalweg.installedJob" . }}
{{- end }}
{{- end }}

{{/* The spec of a Job that is complete at once, with no Pod. */}}
{{- define "thalweg.emptyJob" -}}
completions: 0
template:
  {{- include "thalweg.jobPod" (dict "root" . "args" (list "describe")) | nindent 2 }}
{{- end }}

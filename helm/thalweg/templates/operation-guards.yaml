{{- $name := include "thalweg.name" . }}
{{- /* Helm does not uninstall what hooks have made, but Kubernetes deletes it with its owner. */}}
{{- $owners := list }}
{{- with lookup "v1" "Service" .Release.Namespace $name }}
{{- $owners = list (dict "apiVersion" "v1" "kind" "Service" "name" $name "uid" .metadata.uid) }}
{{- end }}

{{- $records := dict }}
{{- if and .Release.IsUpgrade (include "thalweg.stopped" .) }}
{{- $_ := set $records (include "thalweg.request" .) "post-upgrade" }}
{{- end }}
{{- with include "thalweg.firstChartsRequest" . }}
{{- $_ := set $records . "pre-upgrade" }}
{{- end }}
{{- range $request, $hook := $records }}
---
# Records that this request has been made.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-request-{{ $request }}
  labels:
    {{- include "thalweg.labels" $ | nindent 4 }}
  ownerReferences: {{ toJson $owners }}
  annotations:
    thalweg/revision: {{ quote $.Release.Revision }}
    thalweg/again: {{ (include "thalweg.confirmation" $ | fromYaml).again | quote }}
    helm.sh/hook: {{ $hook }}
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation
{{- end }}

{{- /* Under `helm template` a lookup finds nothing, not even a list, and there will be no rollback. */}}
{{- if or .Release.IsUpgrade (lookup "v1" "Secret" .Release.Namespace "") }}
{{- range list "reset" "rescale" }}
{{- $job := printf "%s-%s" $name . }}
---
# Takes the place of the last such Job, so that one that is still trying is called off.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $job }}
  annotations:
    helm.sh/hook: {{ if lookup "batch/v1" "Job" $.Release.Namespace $job }}pre-upgrade,{{ end }}pre-rollback
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "thalweg.emptyJob" $ | nindent 2 }}
{{- end }}
{{- end }}

{{- if include "thalweg.replacesFirstChart" . }}
{{- /* A template cannot read which revisions hold a reset, so it guards all that Helm has kept. */}}
{{- range untilStep 1 .Release.Revision 1 }}
{{- if or (le (sub $.Release.Revision .) 20) (include "thalweg.revisionStatus" (dict "root" $ "number" .)) }}
---
# A rollback to a revision of chart 0.1.0 would make its reset Job again. It cannot while this one has the name.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-reset-{{ . }}
  labels:
    {{- include "thalweg.labels" $ | nindent 4 }}
    app.kubernetes.io/component: reset-guard
  ownerReferences: {{ toJson $owners }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "1"
    helm.sh/hook-delete-policy: before-hook-creation
    helm.sh/resource-policy: keep
spec:
  {{- include "thalweg.emptyJob" $ | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

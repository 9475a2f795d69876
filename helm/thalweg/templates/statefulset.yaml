{{- /* --reuse-values leaves out the defaults of values that the chart did not have before. */}}
{{- $pause := ternary 5 .Values.preStopSeconds (kindIs "invalid" .Values.preStopSeconds) }}
{{- $pause = min $pause (div .Values.terminationGracePeriodSeconds 2) }}
{{- $afterPause := sub .Values.terminationGracePeriodSeconds $pause -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "thalweg.name" . | quote }}
  labels:
    {{- include "thalweg.labels" . | nindent 4 }}
  {{- if and (include "thalweg.operation" .) (not (include "thalweg.stopped" .)) }}
  annotations:
    thalweg/plan-{{ include "thalweg.request" . }}: {{ quote .Release.Revision }}
  {{- end }}
spec:
  {{- if include "thalweg.stopped" . }}
  replicas: 0
  {{- else if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ include "thalweg.peers" . }}
  # Pods that start together share out the partitions once, instead of once for each Pod.
  podManagementPolicy: Parallel
  minReadySeconds: {{ .Values.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "thalweg.appSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "thalweg.appSelector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "thalweg.podSettings" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      {{- with .Values.spreadOver }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "thalweg.appSelector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - {{- include "thalweg.containerSettings" . | nindent 10 }}
          args:
            - run
            {{- include "thalweg.kafkaArgs" . | indent 12 }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          env:
            {{- include "thalweg.connectionEnv" . | nindent 12 }}
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- if and .Values.staticMembership (not .Values.autoscaling.enabled) }}
            - name: THALWEG_INSTANCE_ID
              value: $(POD_NAME)
            {{- end }}
            {{- with .Values.standbys }}
            - name: THALWEG_STANDBYS
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.zoneLabel }}
            - name: THALWEG_ZONE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['{{ . }}']
            {{- end }}
            # What is left after it is for the last commit, and for leaving the group.
            - name: THALWEG_GRACE_PERIOD
              value: {{ max (sub $afterPause 20) (div $afterPause 2) 1 }}s
            - name: THALWEG_HTTP
              value: ":8080"  # IPv4 and IPv6
            - name: THALWEG_ADVERTISE
              value: $(POD_NAME).{{ include "thalweg.peers" . }}.{{ .Release.Namespace }}.svc:8080
            - name: THALWEG_STATE_DIR
              value: /var/lib/thalweg
            - name: POD_MEMORY
              valueFrom:
                resourceFieldRef:
                  resource: limits.memory
            - name: THALWEG_MEMORY
              value: $(POD_MEMORY)B
            - name: THALWEG_WORKERS
              value: {{ quote .Values.workers }}
            - name: THALWEG_GUARANTEE
              value: {{ .Values.guarantee }}
            - name: THALWEG_COMMIT_INTERVAL
              value: {{ .Values.commitInterval }}
            - name: THALWEG_LOG_FORMAT
              value: {{ .Values.logFormat | quote }}
            {{- if .Values.queries.token }}
            - name: THALWEG_TOKEN_FILE
              value: /etc/thalweg/secrets/token
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - name: http
              containerPort: 8080
          {{- with $pause }}
          # The Service goes on sending queries to a Pod for a moment after it is told to stop.
          lifecycle:
            preStop:
              {{- if semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version }}
              sleep: {seconds: {{ . }}}
              {{- else }}
              exec: {command: [sleep, {{ quote . }}]}
              {{- end }}
          {{- end }}
          # /healthz answers during a restore, so the time allowed here does not depend on the size of the state.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            - name: state
              mountPath: /var/lib/thalweg
            {{- include "thalweg.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "thalweg.volumes" . | nindent 8 }}
        {{- if not .Values.persistence.enabled }}
        - name: state
          emptyDir:
            sizeLimit: {{ .Values.persistence.size }}
        {{- end }}
  {{- if .Values.persistence.enabled }}
  persistentVolumeClaimRetentionPolicy:
    whenScaled: Retain
    whenDeleted: Retain
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- if kindIs "string" .Values.persistence.storageClass }}
        storageClassName: {{ quote .Values.persistence.storageClass }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}

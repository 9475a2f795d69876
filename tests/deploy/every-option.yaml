# Every value of the chart but `reset` and `rescale`, away from its default.
app: shop:app
brokers: kafka-0:9093,kafka-1:9093
image:
  repository: shop
  tag: "2"
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Always
  pullSecrets: [pull]
replicas: 3
standbys: 2
zoneLabel: example.com/rack
workers: 2
resources:
  requests: {cpu: 2}
  limits: {memory: 2Gi}
guarantee: at-least-once
commitInterval: 1s
replicationFactor: 3
logFormat: text
staticMembership: false
extraArgs: [--kafka=linger.ms=5]
kafka:
  settings:
    security.protocol: SASL_SSL
    sasl.mechanism: SCRAM-SHA-512
    sasl.username: shop
    message.max.bytes: 10000000
  secrets:
    sasl.password: {secret: user, key: password}
    ssl.ca.location: {secret: cluster-ca, key: ca.crt}
    ssl.certificate.location: {secret: user, key: user.crt}
    ssl.key.location: {secret: user, key: user.key}
schemaRegistry:
  url: https://registry:8081
  secrets:
    auth: {secret: registry, key: auth}
    ca: {secret: registry, key: ca.crt}
    cert: {secret: registry, key: tls.crt}
    key: {secret: registry, key: tls.key}
queries:
  token: {secret: queries, key: token}
persistence: {enabled: false, size: 1Gi, storageClass: fast}
service: {type: NodePort, port: 8000, annotations: {team: shop}}
disruptionBudget: {enabled: false, maxUnavailable: 25%}
autoscaling:
  enabled: true
  brokers: kafka-0.streams.svc:9093
  group: shop
  topics: [clicks, orders]
  minReplicas: 3
  maxReplicas: 6
  lagThreshold: 2000000
  offsetResetPolicy: latest
  scaleUpSeconds: 0
  scaleDownSeconds: 600
serviceMonitor: {enabled: true, interval: 15s, labels: {release: prometheus}}
alerts: {enabled: true, labels: {release: prometheus}}
dashboard: {enabled: true, labels: {folder: streams}}
networkPolicy:
  enabled: true
  clients:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    - ports: [{port: 9093}, {port: 8081}]
check: {enabled: true}
serviceAccountName: default
automountServiceAccountToken: true
terminationGracePeriodSeconds: 300
preStopSeconds: 20
minReadySeconds: 0
podLabels: {team: shop}
podAnnotations: {team: shop}
podSecurityContext: {runAsUser: 20002}
spreadOver: []
nodeSelector: {disk: ssd}
tolerations: [{key: streams, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
priorityClassName: system-cluster-critical
extraEnv: [{name: SHOP_CURRENCY, value: EUR}]
extraVolumes: [{name: models, emptyDir: {}}]
extraVolumeMounts: [{name: models, mountPath: /models}]

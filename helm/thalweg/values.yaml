# These four are required.
app: ""  # module:attribute, importable in the image
brokers: ""  # HOST:PORT, or several with commas between
image:
  repository: ""
  tag: ""
  digest: ""  # sha256:..., instead of the tag or as well
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

replicas: 2  # ignored while autoscaling
standbys: 1  # other Pods that keep a copy of each slot, so that a lost Pod's slots resume without a restore
# The Pod's label that names its zone; standbys go to other zones. Kubernetes copies this one from the node since 1.35.
zoneLabel: topology.kubernetes.io/zone
workers: 1  # processes in each Pod; request a core for each
resources:
  requests:
    cpu: 1
  limits:
    memory: 1Gi  # also the request, and the budget that the workers share

guarantee: exactly-once  # stop every Pod before you change it
commitInterval: 100ms
replicationFactor: null  # of internal topics; null takes the broker's default
logFormat: json  # or text, or "" to keep the logging that the app sets up
# A Pod that dies and returns within its session keeps its slots. The session is 10 s, or 45 s with `standbys: 0`.
# Autoscaling removes Pods often, so it switches this off.
staticMembership: true
extraArgs: []  # for `thalweg run`

kafka:
  # Client settings, such as `security.protocol: SASL_SSL`.
  settings: {}
  # Client settings from existing Secrets, such as `sasl.password: {secret: shop, key: password}`.
  # A setting that ends in `.location` gets the path of the mounted file, and any other gets its content.
  secrets: {}

schemaRegistry:
  url: ""
  # From existing Secrets, each as {secret: NAME, key: KEY}: auth, ca, cert and key.
  secrets: {}

queries:
  # {secret: NAME, key: KEY}: the bearer token that guards everything but probes and metrics.
  token: null

persistence:
  enabled: true  # without it, every new Pod restores all its state from Kafka
  size: 10Gi  # for its own slots and its standbys
  storageClass: null

service:
  type: ClusterIP
  port: 80
  annotations: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs KEDA. `thalweg describe APP` lists the group and the topics.
autoscaling:
  enabled: false
  brokers: ""  # as KEDA reaches them from its own namespace, such as kafka.streams.svc:9092; empty takes `brokers`
  group: ""  # the app's name
  topics: []  # its input and repartition topics
  minReplicas: 1
  maxReplicas: 4  # more workers than partitions do no work
  lagThreshold: 10000  # for each Pod; keep it well above one commit interval of traffic
  offsetResetPolicy: earliest  # as the app's sources start
  scaleUpSeconds: 120  # lag must last this long, as a new Pod helps only once it has copied its share
  scaleDownSeconds: 900

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false  # needs serviceMonitor
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false  # needs serviceMonitor
  labels:
    grafana_dashboard: "1"

# Allows DNS and traffic between the app's Pods, and beyond that only what is listed.
networkPolicy:
  enabled: false
  clients: []  # NetworkPolicy peers that may reach the HTTP port: the scraper, and whoever queries
  egress: []  # NetworkPolicy egress rules: the brokers, the registry, and whatever the app calls

# Runs `thalweg check` with the new image before each upgrade, and stops the upgrade if it fails.
check:
  enabled: false

# Runs `thalweg reset`, which only prints its plan unless `confirm` is set. While that is set the app has no Pods.
reset:
  enabled: false
  confirm: false
  to: ""  # a time to read again from, instead of the beginning
  keep: []  # stores to keep; needs `to`
  id: ""  # any text; a request is served again only with a new one, or straight after its plan

# Runs `thalweg rescale`, in the same way.
rescale:
  enabled: false
  confirm: false
  slots: null
  id: ""

serviceAccountName: ""  # an existing one
automountServiceAccountToken: false
terminationGracePeriodSeconds: 120  # for preStopSeconds, then the hand-over of its slots, and 20 s to commit and leave
preStopSeconds: 5  # how long a Pod still serves after it leaves the Service; at most half of the grace period is used
minReadySeconds: 10
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
spreadOver: [topology.kubernetes.io/zone, kubernetes.io/hostname]  # where possible
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

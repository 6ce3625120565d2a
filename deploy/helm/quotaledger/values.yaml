# Required: an image built from the Dockerfile, as REPOSITORY:TAG.
image: ""
imagePullSecrets: []

# Required: a Secret of QUOTALEDGER_* variables. It holds at least QUOTALEDGER_KEYS_TICKETS, and
# the URLs of the stores that have passwords.
secret: ""

# The config file, as in docs/configuration.md. It needs `keys.trusted`, and `callers` or `auth: none`.
# Under `auth: none`, whoever can reach a pod is an operator, in the console too.
# The chart sets the addresses, the data folder, and the enforcer's name, count and drain.
config:
  log: {json: true}

enforcer:
  replicas: 3
  # The journal. Keep the size above the config's enforcer.journal_max_bytes (4 GiB).
  storage: {size: 8Gi, className: ""}
  # A stopping pod goes on answering for this long, while gateways learn that it is going.
  leaveSeconds: 5
  # Then it lets calls through Envoy's external processing, such as streamed answers, run for up to this long.
  streamSeconds: 120
  # Then it waits up to this long for Kafka to take the rest of its journal.
  drainSeconds: 60
  resources:
    requests: {cpu: "1", memory: 512Mi}

# The roles that keep nothing on disk. With 0 replicas, only rates and slots work.
ledger:
  replicas: 1
  roles: [recorder, reconciler, biller, console]
  resources:
    requests: {cpu: 500m, memory: 512Mi}

# For every pod. Mount certificates and keys with volumes and volumeMounts.
podAnnotations: {}
nodeSelector: {}
tolerations: []
volumes: []
volumeMounts: []

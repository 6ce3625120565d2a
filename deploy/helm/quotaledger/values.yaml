# Required: an image built from the Dockerfile, as REPOSITORY:TAG.
image: ""
imagePullSecrets: []

# Each server below needs its secrets, in one of two ways:
#   - its `overlay` names a Secret made from its folder under secrets/, which `quotaledger init` writes.
#     values-init.yaml sets those names.
#   - `secret` names one Secret of QUOTALEDGER_* variables for every pod. It holds at least
#     QUOTALEDGER_KEYS_TICKETS, and the URLs of the stores that have passwords.
secret: ""

# The text of a config file, for `--set-file configFile=config.yaml`. What `config` sets is laid over it.
configFile: ""

# The config, as in docs/configuration.md. It needs `keys.trusted`, and `callers` or `auth: none`.
# Under `auth: none`, whoever can reach a pod is an operator, in the console too.
# The chart sets the addresses, the data folder, and the enforcer's name, count and drain.
# A change of `callers` or `keys.trusted` reaches running pods. Any other change replaces them.
config:
  log: {json: true}

enforcer:
  replicas: 3
  overlay: ""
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

# The roles that keep nothing on disk. With 0 replicas, only rates and slots work. Several share the work.
ledger:
  replicas: 1
  overlay: ""
  roles: [recorder, reconciler, biller, console]
  resources:
    requests: {cpu: 500m, memory: 512Mi}

# The backend API, with sign-ups and events. It needs a key with the role tenants, so it is off until you give it replicas.
api:
  replicas: 0
  overlay: ""
  resources:
    requests: {cpu: 250m, memory: 512Mi}

# The console in pods of its own, which start while ClickHouse is away. Take it out of ledger.roles to use these.
console:
  replicas: 0
  overlay: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# For every pod. Mount certificates and keys with volumes and volumeMounts.
podAnnotations: {}
nodeSelector: {}
tolerations: []
volumes: []
volumeMounts: []

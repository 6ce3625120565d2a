# Every process and command reads this file. It holds no secret, so it can go in version control.
# The secrets of each kind of process are in its overlay, under secrets/.

kafka: {{yaml .Kafka}}
{{- range $key, $url := .SharedStores}}
{{$key}}: {{yaml $url}}
{{- end}}
{{- range $key, $url := .SecretStores}}
# The URL of {{$key}} may hold a password, so it is in each overlay.
{{- end}}

# Where an enforcer listens. The other servers' addresses are in their overlays.
grpc: {{yaml .GRPC}}
http: {{yaml .HTTP}}
# Set this before a server listens off loopback, unless a proxy encrypts the traffic.
# tls: {cert: /etc/quotaledger/tls.crt, key: /etc/quotaledger/tls.key}

enforcer:
  # How many enforcers you run. They divide each limit among them while Redis is away.
  count: 1

# Who may call the servers. `quotaledger token` prints another entry for this list.
callers:
{{- range .Callers}}
- {name: {{yaml .Name}}, role: {{.Role}}, {{if .MovesMoney}}moves_money: true, {{end}}token_sha256: {{yaml .TokenSHA256}}}
{{- end}}

keys:
  # Whose signatures count. `quotaledger policy keygen` makes another. Revoke a key, and never delete its line.
  trusted:
{{- range .Trusted}}
    - {{yaml .String}}
{{- end}}

approvals:
  # A write that gives away more than this waits for a second person. So does any in another currency.
  above: {USD: "500.00", units: "1000000"}

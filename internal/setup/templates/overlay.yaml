# The secrets and settings of {{.For}}, which are read over config.yaml.
{{- with .GRPC}}
grpc: {{yaml .}}
{{- end}}
{{- with .HTTP}}
http: {{yaml .}}
{{- end}}
{{- range $key, $url := .Stores}}
{{$key}}: {{yaml $url}}
{{- end}}
{{- with .Token}}
# The operator's, for the commands that call a server.
token: {{yaml .}}
{{- end}}
{{- with .SessionKey}}
# Seals the cookies of people who have signed in. Every console needs the same.
session_key: {{yaml .}}
{{- end}}
keys:
  # Hashes private attributes. Every overlay needs the same.
  private: {{yaml .Private}}
{{- with .Tickets}}
  # Signs the tickets of reservations. Every enforcer needs the same.
  tickets: [{{yaml .}}]
{{- end}}
{{- with .TenantsKey}}
  # Signs tenant records, credit, overrides and blocks.
  tenants: {{.}}
{{- end}}
{{- with .AuthorKey}}
  # Signs rollbacks. It cannot approve a policy.
  author: {{.}}
{{- end}}

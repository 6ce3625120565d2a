// Package config holds every setting of the program. A setting comes from its default, then the
// config file, then its QUOTALEDGER_* variable, then a flag; the last one wins.
package config

import (
	"log/slog"
	"time"

	"quotaledger/billing/export"
	"quotaledger/billing/sink"
	"quotaledger/internal/access"
	"quotaledger/internal/defaults"
	"quotaledger/ledger/journal"
	"quotaledger/ledger/release"
)

// Config is the config file. A setting's variable is its path in capitals, joined by underscores.
type Config struct {
	// Data is the folder of this process: an enforcer's journal, last good releases and allowances.
	Data    string  `yaml:"data,omitempty" env:"DATA"`
	Region  string  `yaml:"region" env:"REGION"`
	Regions Regions `yaml:"regions,omitempty" env:"REGIONS"`
	// GRPC and HTTP are where dev and serve listen, and where check and usage call.
	GRPC string `yaml:"grpc" env:"GRPC"`
	HTTP string `yaml:"http" env:"HTTP"`
	// Access says who may call those two ports.
	Access access.Config `yaml:",inline"`
	// API is the gRPC port of a server with the role api. The commands that can then use it in place of the stores.
	API string `yaml:"api,omitempty" env:"API"`
	// Token and GRPCTLS are how commands reach an enforcer, or the API, that asks for credentials.
	Token   string `yaml:"token,omitempty" env:"TOKEN"`
	GRPCTLS TLS    `yaml:"grpc_tls,omitempty" envPrefix:"GRPC_TLS_"`

	Redis    string `yaml:"redis,omitempty" env:"REDIS"`
	RedisTLS TLS    `yaml:"redis_tls,omitempty" envPrefix:"REDIS_TLS_"`

	Kafka     []string `yaml:"kafka,omitempty" env:"KAFKA"`
	KafkaTLS  TLS      `yaml:"kafka_tls,omitempty" envPrefix:"KAFKA_TLS_"`
	KafkaSASL SASL     `yaml:"kafka_sasl,omitempty" envPrefix:"KAFKA_SASL_"`
	Topics    Topics   `yaml:"topics" envPrefix:"TOPICS_"`

	ClickHouse string `yaml:"clickhouse,omitempty" env:"CLICKHOUSE"`
	// ClickHouseReadOnly is the URL that the sql command uses, if it is to have a user of its own.
	ClickHouseReadOnly string `yaml:"clickhouse_read_only,omitempty" env:"CLICKHOUSE_READ_ONLY"`
	ClickHouseTLS      TLS    `yaml:"clickhouse_tls,omitempty" envPrefix:"CLICKHOUSE_TLS_"`
	// ClickHouseCluster names the cluster whose shards hold the raw entries.
	ClickHouseCluster string `yaml:"clickhouse_cluster,omitempty" env:"CLICKHOUSE_CLUSTER"`

	Keys       Keys       `yaml:"keys" envPrefix:"KEYS_"`
	Enforcer   Enforcer   `yaml:"enforcer" envPrefix:"ENFORCER_"`
	Recorder   Recorder   `yaml:"recorder" envPrefix:"RECORDER_"`
	Reconciler Reconciler `yaml:"reconciler" envPrefix:"RECONCILER_"`
	Events     Events     `yaml:"events" envPrefix:"EVENTS_"`
	Billing    Billing    `yaml:"billing" envPrefix:"BILLING_"`
	Approvals  Approvals  `yaml:"approvals" envPrefix:"APPROVALS_"`
	Tracing    Tracing    `yaml:"tracing" envPrefix:"TRACING_"`
	Log        Log        `yaml:"log" envPrefix:"LOG_"`
}

// SASL logs in to Kafka.
type SASL struct {
	Mechanism string `yaml:"mechanism,omitempty" env:"MECHANISM"`
	User      string `yaml:"user,omitempty" env:"USER"`
	Password  string `yaml:"password,omitempty" env:"PASSWORD"`

	// The next four are for OAUTHBEARER, and InstanceRole for AWS_MSK_IAM. kafka.SASL explains them.

	TokenURL     string `yaml:"token_url,omitempty" env:"TOKEN_URL"`
	Scope        string `yaml:"scope,omitempty" env:"SCOPE"`
	TokenFile    string `yaml:"token_file,omitempty" env:"TOKEN_FILE"`
	Extensions   string `yaml:"extensions,omitempty" env:"EXTENSIONS"`
	InstanceRole bool   `yaml:"instance_role,omitempty" env:"INSTANCE_ROLE"`
}

// Topics says how missing topics are created.
type Topics struct {
	Prefix string `yaml:"prefix" env:"PREFIX"`
	// Partitions and Replication are the log's own defaults when 0.
	Partitions  int32 `yaml:"partitions,omitempty" env:"PARTITIONS"`
	Replication int16 `yaml:"replication,omitempty" env:"REPLICATION"`
	// Retention expires entries; 0 keeps them for ever.
	Retention time.Duration `yaml:"retention,omitempty" env:"RETENTION"`
}

// Keys are what the program trusts and signs with.
type Keys struct {
	// Trusted are the public keys whose releases and tenant records count.
	Trusted release.Trust `yaml:"trusted,omitempty" env:"TRUSTED"`
	// Author, Approver and Tenants are the private key files that commands sign with, unless --key names another.
	Author   string `yaml:"author,omitempty" env:"AUTHOR"`
	Approver string `yaml:"approver,omitempty" env:"APPROVER"`
	Tenants  string `yaml:"tenants,omitempty" env:"TENANTS"`
	// Tickets sign reservations. The first signs and all are accepted; every enforcer needs the same.
	Tickets []Secret `yaml:"tickets,omitempty" env:"TICKETS"`
	// Private hashes the attributes that the policy calls private.
	Private Secret `yaml:"private,omitempty" env:"PRIVATE"`
}

// Enforcer is the enforcer role.
type Enforcer struct {
	// Name is recorded with each decision. It defaults to the host's name and a hash of the data folder.
	Name string `yaml:"name,omitempty" env:"NAME"`
	// Count is how many enforcers share the region's limits while Redis is away, unless more were seen alive.
	Count      int                `yaml:"count" env:"COUNT"`
	Durability journal.Durability `yaml:"durability" env:"DURABILITY"`
	JournalMax int64              `yaml:"journal_max_bytes" env:"JOURNAL_MAX_BYTES"`
	RedisWait  time.Duration      `yaml:"redis_wait" env:"REDIS_WAIT"`
	// AccountBytes bounds the memory for leases and open tallies.
	AccountBytes int `yaml:"account_bytes" env:"ACCOUNT_BYTES"`
	// ShedAfter is how long a call may wait for a processor in a lasting overload before it is refused. 0 refuses none.
	ShedAfter time.Duration `yaml:"shed_after" env:"SHED_AFTER"`
	// Drain is how long a stopping enforcer waits for Kafka to take the rest of its journal.
	Drain time.Duration `yaml:"drain" env:"DRAIN"`
	// TicketLife is how long a reservation can be settled.
	TicketLife time.Duration `yaml:"ticket_life" env:"TICKET_LIFE"`
	// LegacyHeaders adds X-RateLimit-Limit, -Remaining and -Reset to answers.
	LegacyHeaders bool `yaml:"legacy_headers,omitempty" env:"LEGACY_HEADERS"`
	// EnvoyMetadata repeats a request's descriptors in Envoy's dynamic metadata.
	EnvoyMetadata bool `yaml:"envoy_metadata,omitempty" env:"ENVOY_METADATA"`
	// EnvoyHitsHappened records a descriptor's own hits_addend even past a limit, as apply_on_stream_done needs.
	EnvoyHitsHappened bool    `yaml:"envoy_hits_happened,omitempty" env:"ENVOY_HITS_HAPPENED"`
	ExtProc           ExtProc `yaml:"ext_proc" envPrefix:"EXT_PROC_"`
}

// ExtProc is the door for Envoy's external processing. door.ExtProcOptions explains its bounds.
type ExtProc struct {
	MaxCalls        int   `yaml:"max_calls" env:"MAX_CALLS"`
	MaxRequestBytes int   `yaml:"max_request_bytes" env:"MAX_REQUEST_BYTES"`
	BufferBytes     int   `yaml:"buffer_bytes" env:"BUFFER_BYTES"`
	OutputTokens    int64 `yaml:"output_tokens" env:"OUTPUT_TOKENS"`
	// Drain is how long a stopping enforcer lets open calls run before it cuts and settles them.
	Drain time.Duration `yaml:"drain" env:"DRAIN"`
}

// Recorder is the recorder role.
type Recorder struct {
	// AbandonAfter is how long a stream may be silent in both Kafka and Redis.
	AbandonAfter time.Duration `yaml:"abandon_after" env:"ABANDON_AFTER"`
	// Linger is the least time between two small batches.
	Linger time.Duration `yaml:"linger" env:"LINGER"`
	// BackupSpan is the longest time between a backup's copies of two tables of ClickHouse.
	BackupSpan time.Duration `yaml:"backup_span" env:"BACKUP_SPAN"`
}

// Reconciler is the reconciler role.
type Reconciler struct {
	RaiseEvery time.Duration `yaml:"raise_every" env:"RAISE_EVERY"`
	SealEvery  time.Duration `yaml:"seal_every" env:"SEAL_EVERY"`
	// FreezeShares keeps this reconciler from moving shares between regions.
	FreezeShares bool `yaml:"freeze_shares,omitempty" env:"FREEZE_SHARES"`
}

// Events is how the role api takes events.
type Events struct {
	// MaxAge is how long after its time a new event is taken.
	MaxAge time.Duration `yaml:"max_age" env:"MAX_AGE"`
	// FilterBytes bounds the memory for knowing that an id is new. At 0, each id is looked up in ClickHouse.
	FilterBytes int64 `yaml:"filter_bytes" env:"FILTER_BYTES"`
}

// Billing is the biller role.
type Billing struct {
	// Schedule is a cron expression in UTC. It only wakes the biller: what is due comes from the ledger.
	Schedule string `yaml:"schedule" env:"SCHEDULE"`
	// Grace is how long a period stays open for late usage after it ends.
	Grace time.Duration `yaml:"grace" env:"GRACE"`
	// Company describes, in exports, the company that sends the bills.
	Company export.Company `yaml:",inline"`
	// Sinks are where the biller delivers events.
	Sinks sink.Config `yaml:",inline"`
}

// Approvals says which writes through the API need a second person.
type Approvals struct {
	// Above is the most that one person may give away in a write, by currency, or under "units" for quotas with no price.
	// While it is empty nobody needs approval. Otherwise what it leaves out is 0.
	Above map[string]string `yaml:"above,omitempty" env:"ABOVE"`
	// ExpireAfter is how long a write waits.
	ExpireAfter time.Duration `yaml:"expire_after" env:"EXPIRE_AFTER"`
}

// Tracing sends an OpenTelemetry span for each sampled check.
type Tracing struct {
	// URL is where a collector takes OTLP over HTTP, such as http://127.0.0.1:4318/v1/traces. Without one, tracing is off.
	URL string `yaml:"url,omitempty" env:"URL"`
	// Authorization is sent to the collector as that header.
	Authorization string `yaml:"authorization,omitempty" env:"AUTHORIZATION"`
	// Sample is the share of checks to trace, among those that have no traceparent header to decide it.
	Sample float64 `yaml:"sample" env:"SAMPLE"`
}

// Log is the program's own log, on standard error.
type Log struct {
	Level slog.Level `yaml:"level" env:"LEVEL"`
	JSON  bool       `yaml:"json,omitempty" env:"JSON"`
}

// Default returns the settings for production.
func Default() Config {
	return Config{
		Region: "default",
		GRPC:   "127.0.0.1:8081",
		HTTP:   "127.0.0.1:8080",
		Topics: Topics{Prefix: "quotaledger"},
		Enforcer: Enforcer{
			Count: 1, Durability: journal.Process, JournalMax: 4 << 30, AccountBytes: defaults.EnforcerAccountBytes,
			RedisWait: 250 * time.Millisecond, ShedAfter: 100 * time.Millisecond, Drain: 20 * time.Second, TicketLife: time.Hour,
			ExtProc: ExtProc{
				MaxCalls: defaults.ExtProcMaxCalls, MaxRequestBytes: defaults.ExtProcMaxRequestBytes, BufferBytes: defaults.ExtProcBufferBytes,
				OutputTokens: defaults.ExtProcOutputTokens, Drain: 15 * time.Second,
			},
		},
		Recorder:   Recorder{AbandonAfter: defaults.RecorderAbandonAfter, Linger: defaults.RecorderLinger, BackupSpan: defaults.RecorderBackupSpan},
		Reconciler: Reconciler{RaiseEvery: defaults.ReconcilerRaiseEvery, SealEvery: defaults.ReconcilerSealEvery},
		Approvals:  Approvals{ExpireAfter: 7 * 24 * time.Hour},
		Events:     Events{MaxAge: 120 * 24 * time.Hour, FilterBytes: 256 << 20},
		Tracing:    Tracing{Sample: 0.01},
		Billing:    Billing{Schedule: "* * * * *", Grace: time.Hour},
	}
}

// Dev returns the settings for one machine, where healing and closing should show within seconds
// and a busy processor should not look like an outage.
func Dev() Config {
	c := Default()
	c.Topics.Partitions = 2
	c.Enforcer.RedisWait, c.Enforcer.ShedAfter = time.Second, 0
	c.Recorder.AbandonAfter, c.Recorder.Linger = 5*time.Second, 500*time.Millisecond
	c.Reconciler = Reconciler{RaiseEvery: 500 * time.Millisecond, SealEvery: 2 * time.Second}
	c.Billing.Schedule, c.Billing.Grace = "@every 2s", 0
	return c
}

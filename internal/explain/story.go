package explain

import (
	"context"
	"fmt"
	"time"

	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
)

// Story is all that the ledger knows of a decision.
type Story struct {
	clickhouse.Decision
	// Refusal is nil unless a quota denied the call, and the ledger has usage in that window.
	Refusal *Refusal `json:"refusal"`
}

// Refusal is the account and window that denied a call, with its statement as it stands now.
type Refusal struct {
	Tenant      string    `json:"tenant"`
	Limit       string    `json:"limit_name"`
	Subject     string    `json:"subject"`
	WindowStart time.Time `json:"window_start"`
	WindowEnd   time.Time `json:"window_end"`

	Statement clickhouse.Statement `json:"statement"`
}

// Read looks a decision up. For an id that the ledger lacks, the error is a clickhouse.ErrNotRecorded.
func Read(ctx context.Context, store *clickhouse.Store, id ledger.EntryID) (Story, error) {
	d, err := store.Decision(ctx, id)
	if err != nil || d.DeniedBy == "" || d.Reason != "quota" && d.Reason != "unavailable" {
		return Story{Decision: d}, err
	}
	refusal, err := readRefusal(ctx, store, d)
	if err != nil {
		return Story{}, fmt.Errorf("ClickHouse: look up the quota that denied %s: %w", d.ID, err)
	}
	return Story{d, refusal}, nil
}

// readRefusal finds the account by the call's own fields, since a denial has no charge that names it.
// The path is not among them, so an account that counts per path is not found.
func readRefusal(ctx context.Context, store *clickhouse.Store, d clickhouse.Decision) (*Refusal, error) {
	given := []string{"", "tenant=" + d.Tenant, "app=" + d.App, "endpoint=" + d.Endpoint, "method=" + d.Method}
	for key, value := range d.Attributes {
		given = append(given, key+"="+value)
	}
	var rows []struct {
		Tenant  string    `ch:"tenant"`
		Subject string    `ch:"subject"`
		Start   time.Time `ch:"window_start"`
		End     time.Time `ch:"window_end"`
		clickhouse.Statement
	}
	err := store.Conn().Select(ctx, &rows, `
		SELECT tenant, subject, window_start, window_end, quota, granted, repaid, used, included, borrowed, overage, excess, final, revision
		FROM statements
		WHERE tenant IN ($1, '') AND limit_name = $2
			AND window_start <= fromUnixTimestamp64Micro(toInt64($3), 'UTC') AND window_end > fromUnixTimestamp64Micro(toInt64($3), 'UTC')
			AND hasAll($4, arrayMap(pair -> decodeURLComponent(pair), splitByChar(',', subject)))
		ORDER BY tenant DESC, window_start DESC LIMIT 1`, d.Tenant, d.DeniedBy, d.Time.UnixMicro(), given)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	r := rows[0]
	return &Refusal{Tenant: r.Tenant, Limit: d.DeniedBy, Subject: r.Subject, WindowStart: r.Start, WindowEnd: r.End, Statement: r.Statement}, nil
}

package release

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
)

// UntrustedKey is a key that has signed records in a role which the list of trusted keys does not give it.
type UntrustedKey struct {
	ID      string
	Role    Role
	Records int
}

// UntrustedKeys reads both topics, and returns such keys in the order of their first records. It leaves revoked keys out.
func (l *Log) UntrustedKeys(ctx context.Context) ([]UntrustedKey, error) {
	var found []UntrustedKey
	places := map[keyUse]int{}
	note := func(cause error) {
		refused, ok := errors.AsType[*keyError](cause)
		if !ok || refused.revoked {
			return
		}
		if place, known := places[refused.keyUse]; known {
			found[place].Records++
		} else if len(found) < maxRefusedKeys {
			places[refused.keyUse], found = len(found), append(found, UntrustedKey{ID: refused.id, Role: refused.role, Records: 1})
		}
	}
	if _, err := l.Walk(ctx, nil, func(i Ignored) { note(i.Cause) }); err != nil {
		return nil, err
	}
	keys := l.Trust().tenantKeys()
	var b loggedBatch
	tenants := newFeed(l.kafka, kafka.Tenants, func(context.Context, string) (int64, error) { return 0, nil }, func(records []*kgo.Record, _ *kgo.Record) {
		for _, record := range records {
			if b.logged = policy.InstantOf(record.Timestamp); b.emptied().UnmarshalVT(record.Value) == nil {
				note(keys.check(&b))
			}
		}
	})
	defer tenants.close()
	_, err := tenants.catchUp(ctx, catchUpTimeout)
	return found, err
}

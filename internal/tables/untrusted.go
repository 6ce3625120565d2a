package tables

import (
	"context"
	"time"

	"quotaledger/internal/tables/chsql"
)

// These find a key in the cause of a record that was set aside. Every release words the cause alike.
const (
	untrustedKey  = `extract(cause, '([0-9a-f]{16})(?:" is not under keys[.]trusted|[)] does not have the role)')`
	refusedForKey = `(` + untrustedKey + ` != '' OR position(cause, ') was revoked at ') > 0)`
)

// UntrustedKey is a key whose records a recorder has set aside, because it did not trust the key in their role.
type UntrustedKey struct {
	ID      string
	Records uint64
}

// UntrustedKeys returns the first hundred such keys among the records of two topics.
func (t Tables) UntrustedKeys(ctx context.Context, releases, tenants string) ([]UntrustedKey, error) {
	return chsql.All(ctx, t.db, "look for keys that are not trusted", `
		SELECT `+untrustedKey+` AS id, count() FROM set_aside WHERE topic IN ($1, $2) AND id != '' GROUP BY id ORDER BY min(time) LIMIT 100`,
		[]any{releases, tenants}, func(k *UntrustedKey) []any { return []any{&k.ID, &k.Records} })
}

// CountRefusedForKeys counts the records of two topics that are set aside for their keys, revoked ones too.
func (t Tables) CountRefusedForKeys(ctx context.Context, releases, tenants string) (count uint64, err error) {
	err = t.db.One(ctx, "count the records that wait for a key", `SELECT count() FROM set_aside WHERE topic IN ($1, $2) AND `+refusedForKey,
		[]any{releases, tenants}, &count)
	return count, err
}

// SetAsideRecord is a row of the view set_aside.
type SetAsideRecord struct {
	Topic, Key, Value, Cause string
	Offset                   int64
	Time                     time.Time
}

// SetAsideRecords returns a page of those of a topic with one partition, from an offset on. onlyForKeys leaves out
// the records that were set aside for anything but their keys.
func (t Tables) SetAsideRecords(ctx context.Context, topic string, onlyForKeys bool, from int64, most int) ([]SetAsideRecord, error) {
	which := "1"
	if onlyForKeys {
		which = refusedForKey
	}
	return chsql.All(ctx, t.db, "read the records set aside", `
		SELECT topic, key, value, cause, offset, time FROM set_aside WHERE topic = $1 AND offset >= $2 AND `+which+` ORDER BY offset LIMIT $3`,
		[]any{topic, from, most}, func(r *SetAsideRecord) []any { return []any{&r.Topic, &r.Key, &r.Value, &r.Cause, &r.Offset, &r.Time} })
}

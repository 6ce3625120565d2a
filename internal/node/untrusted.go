package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"quotaledger/internal/loop"
	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release"
	"quotaledger/ledger/release/projection"
)

// lateRecordsEvery is how often a recorder looks for records that another, with other keys, has set aside.
const lateRecordsEvery = 30 * time.Second

// KeyFaults returns a fault for each key whose records this config ignores, or a recorder has set aside, because it is
// not trusted. A fault's ID is its key's. With an error it returns what the other store showed.
func (s *Stores) KeyFaults(ctx context.Context) (faults []recorder.Fault, err error) {
	releases, err := s.Releases(ctx)
	if err != nil {
		return nil, err
	}
	add := func(id, format string, args ...any) {
		if !slices.ContainsFunc(faults, func(f recorder.Fault) bool { return f.ID == id }) {
			faults = append(faults, recorder.Fault{ID: id, Message: fmt.Sprintf(format, args...) +
				fmt.Sprintf("; they take effect once its line is under keys.trusted in the config of every process. If the key is not yours, run `quotaledger set-aside %s`", id)})
		}
	}
	// The ledger is asked first, since reading the topics may use up the time.
	var setAside []tables.UntrustedKey
	store, ledgerErr := s.ClickHouse(ctx)
	if ledgerErr == nil {
		setAside, ledgerErr = tables.Of(store).UntrustedKeys(ctx, s.log.Config().Topic(kafka.Releases), s.log.Config().Topic(kafka.Tenants))
	}
	ignored, logErr := releases.UntrustedKeys(ctx)
	for _, k := range ignored {
		add(k.ID, "this config does not trust the %s key %s, and ignores the records that it signed (%d)", k.Role, k.ID, k.Records)
	}
	for _, k := range setAside {
		add(k.ID, "the recorders do not trust the key %s, and have set aside the records that it signed (%d)", k.ID, k.Records)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), connectWait)
	defer cancel()
	for i := 0; i < len(faults) && ledgerErr == nil; i++ {
		faults[i].SetAsideBy, ledgerErr = tables.Of(store).SetAsideBy(ctx, faults[i].ID)
	}
	return faults, errors.Join(ledgerErr, logErr)
}

// recordLate returns the recorder's task that records what was set aside for a key that it now trusts.
func (n *Node) recordLate(releases *release.Log, topics kafka.Config, store *clickhouse.Store, r *recorder.Recorder) func(context.Context) error {
	// What the latest pass that succeeded began with.
	var last struct {
		trust             release.Trust
		setAside, waiting uint64
		at                time.Time
	}
	pass := func(ctx context.Context) error {
		trust, setAside := releases.Trust(), r.Stats().SetAside
		sameKeys := trust.Equal(last.trust)
		if sameKeys && setAside == last.setAside && time.Since(last.at) < lateRecordsEvery {
			return nil
		}
		waiting, err := tables.Of(store).CountRefusedForKeys(ctx, topics.Topic(kafka.Releases), topics.Topic(kafka.Tenants))
		if err != nil {
			return err
		}
		if waiting > 0 && (!sameKeys || waiting != last.waiting) {
			recorded, err := projection.RecordLate(ctx, releases, topics, store)
			if recorded > 0 {
				n.log.Info("recorded what was waiting for its key to be trusted", "records", recorded)
				waiting = 0 // The next pass judges whatever is left, or has come meanwhile.
			}
			if err != nil {
				return err
			}
		}
		last.trust, last.setAside, last.waiting, last.at = trust, setAside, waiting, time.Now()
		return nil
	}
	return task(loop.Job{
		Pass: pass, Timeout: 10 * time.Minute, Pause: func(time.Duration) time.Duration { return time.Second },
		Failing:   func(err error) { n.log.Warn("cannot look for records that wait for a key", "cause", err) },
		Recovered: func() { n.log.Info("looking again for records that wait for a key") },
	})
}

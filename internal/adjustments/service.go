// Package adjustments is the API's service for the writes that move money: adjustments, lasting grants, discounts,
// voids and restatements, and the approval of those that give away more than one person may.
//
// A tenant's writes of all kinds share their ids. An adjustment and a lasting grant carry their own. Any other write,
// and any that waits for approval, first takes its id with a signed record on the tenants topic, where the first wins.
package adjustments

import (
	"context"
	"fmt"
	"time"

	"quotaledger/billing"
	"quotaledger/internal/grants"
	"quotaledger/internal/inforce"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	// storeWait is how long a store has to answer before a call is refused as unavailable.
	storeWait = 10 * time.Second
	// recordedWait is how long a write waits for ClickHouse to catch up with Kafka, before it works out its amounts.
	recordedWait = 5 * time.Second
)

// Service is quotaledger.v1.Adjustments. It is safe for concurrent use, and must not be copied.
type Service struct {
	quotaledgerv1.UnimplementedAdjustmentsServer

	// Biller has the same Store and History, which Follower feeds.
	Biller   *billing.Biller
	Store    *clickhouse.Store
	History  *policy.History
	Follower *release.Follower
	Log      *kafka.Log
	Releases *release.Log
	// Key returns a key with the role tenants. It is called only to sign.
	Key    func() (release.Key, error)
	Region string
	// Approvals is the zero value where nobody needs a second person.
	Approvals Approvals
	// OnStores is set in a command. There a void or a restatement may do without an id, and so without a key.
	OnStores bool
	InForce  inforce.Hook
	// Now defaults to the machine's clock.
	Now func() time.Time

	writing, listing queue
}

func (s *Service) now() policy.Instant {
	if s.Now != nil {
		return policy.InstantOf(s.Now())
	}
	return policy.InstantOf(time.Now())
}

// catchUp returns once the history has all that the tenants topic had at the call.
func (s *Service) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	if err := s.Follower.CatchUp(ctx); err != nil {
		return fmt.Errorf("cannot read the tenant records from Kafka: %w", err)
	}
	return nil
}

// awaitRecorders returns a warning unless the ledger soon has all that was sent before the call.
func (s *Service) awaitRecorders(ctx context.Context) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	offsets, err := recorder.OffsetsOn(ctx, s.Log, s.Store)
	if err != nil {
		return nil, err
	}
	defer offsets.Close()
	if caughtUp, err := offsets.Await(ctx, recordedWait); err != nil || caughtUp {
		return nil, err
	}
	return []string{"the recorders are behind, so the amounts leave out the latest entries"}, nil
}

func (s *Service) publish(ctx context.Context, batch release.TenantBatch) error {
	key, err := s.Key()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeWait)
	defer cancel()
	return s.Releases.PublishBatch(ctx, key, batch)
}

func (s *Service) grants() *grants.Service {
	return &grants.Service{
		Biller: s.Biller, History: s.History, CatchUp: s.catchUp, Log: s.Log, Now: s.now,
		Publish: func(ctx context.Context, made ...policy.Grant) error {
			return s.publish(ctx, release.TenantBatch{Grants: made, Signed: made[0].Made, Actor: made[0].Actor, Reason: made[0].Reason})
		},
	}
}

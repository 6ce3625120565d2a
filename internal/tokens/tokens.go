// Package tokens mints short-lived tokens with the role tenant.
package tokens

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/internal/api/convert"
	"quotaledger/internal/balances"
	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	defaultLife = time.Hour
	// maxLife is short, because one token cannot be revoked by itself.
	maxLife = 24 * time.Hour
	// kafkaWait bounds the look for a tenant that the history lacks.
	kafkaWait = 10 * time.Second
)

// Service is quotaledger.v1.Tokens.
type Service struct {
	quotaledgerv1.UnimplementedTokensServer

	// Key has the role tenants among the keys that Log trusts.
	Key release.Key
	Log *release.Log
	Now func() time.Time

	History  *policy.History
	Follower *release.Follower
}

// Mint implements the RPC.
func (s *Service) Mint(ctx context.Context, request *quotaledgerv1.MintTokenRequest) (*quotaledgerv1.Token, error) {
	tenant, err := convert.Name("tenant", request.GetTenant())
	if err != nil {
		return nil, err
	}
	life, now := defaultLife, s.Now()
	if ttl := request.GetTtl(); ttl != nil {
		if life = ttl.AsDuration(); !ttl.IsValid() || life < time.Second || life > maxLife {
			return nil, convert.Invalid("ttl", "must be from 1s to %.0fs", maxLife.Seconds())
		}
	}
	if err := s.checkTenant(ctx, tenant); err != nil {
		return nil, err
	}
	if _, err := s.Log.Trust().Signer(s.Key, release.Tenants, policy.InstantOf(now)); err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	// A token holds whole seconds, and lasts for no less than was asked.
	expires := now.Add(life + time.Second - 1).Truncate(time.Second)
	token, err := s.Key.MintToken(tenant, expires)
	return &quotaledgerv1.Token{Token: token, Tenant: tenant, ExpiresAt: timestamppb.New(expires)}, err
}

// checkTenant refuses an unknown tenant. It asks Kafka only for one that the history lacks, which may have just signed up.
func (s *Service) checkTenant(ctx context.Context, tenant string) error {
	if balances.CheckTenant(s.History, tenant) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaWait)
	defer cancel()
	if err := s.Follower.CatchUp(ctx); err != nil {
		return fmt.Errorf("reading the tenants from Kafka: %w", err)
	}
	if err := balances.CheckTenant(s.History, tenant); err != nil {
		return convert.Invalid("tenant", "%v", err)
	}
	return nil
}

package console

import (
	"log/slog"
	"net/url"
	"testing"

	"quotaledger/internal/api"
	"quotaledger/internal/reports"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestATenantThatNeverHadAPlanHasAPageWithNoSpend(t *testing.T) {
	p, err := policy.Parse("policy.yaml", []byte("plans: {pro: {limits: {daily: {quota: 100/day}}}}"))
	must(t, err)
	history := policy.NewHistory(policy.PrivateKey{})
	must(t, history.AddRelease(policy.Release{Version: 1, Effective: 1, Policy: p}))
	set := api.NewSet(slog.New(slog.DiscardHandler))
	quotaledgerv1.RegisterReportsServer(set, &reports.Service{History: history})
	c := &console{Config: Config{History: history, API: set}}
	if s, err := c.readSpend(t.Context(), &visit{query: url.Values{}, now: policy.InstantOf(marchAt(10, 0))}, "blocked"); s != nil || err != nil {
		t.Errorf("got %+v and %v", s, err)
	}
}

package status

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	"quotaledger/ledger/clickhouse"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// olderEnforcers names the enforcers with an open stream that have not said that they obey controls.
func (l *look) olderEnforcers(ctx context.Context, store *clickhouse.Store, open []ledger.Stream) error {
	enforcerOf := map[string]string{}
	var streams []string
	for _, s := range open {
		if s.Kind == ledger.EnforcerStream && !s.Closed {
			enforcerOf[s.Name], streams = s.Enforcer, append(streams, s.Name)
		}
	}
	obeying, err := tables.Of(store).StreamsWith(ctx, ledgerv1.Feature_FEATURE_CONTROLS, streams)
	if err != nil {
		return err
	}
	var older []string
	for stream, enforcer := range enforcerOf {
		if !slices.Contains(obeying, stream) {
			older = append(older, fmt.Sprintf("%q", enforcer))
		}
	}
	if slices.Sort(older); len(older) > 0 {
		l.add("upgrade", Warning, "these enforcers run the first release, which ignores blocks and overrides: "+strings.Join(slices.Compact(older), ", ")+
			"; upgrade them, or the recorders if those are older")
	}
	return nil
}

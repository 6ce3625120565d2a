package controls

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/tables"
	"quotaledger/ledger"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// ledgerWait bounds a read that a control can do without.
	ledgerWait = 2 * time.Second
	// silentAfter is how long an enforcer counts as live after its last entry.
	silentAfter = 30 * time.Second
	// namedEnforcers bounds how many one message names.
	namedEnforcers = 10
)

var errNoLedger = errors.New("no ClickHouse is configured")

// checkEnforcers refuses a control while a live enforcer would not obey it. Where that cannot be known it warns,
// since a leaked key must be blocked even in an outage.
func (s *Service) checkEnforcers(ctx context.Context, d *draft) error {
	streams, err := s.unsupporting(ctx)
	if err != nil {
		d.warn("the ledger cannot say whether every enforcer is new enough to obey: %v", err)
		return nil
	}
	var live, silent []string
	for _, stream := range streams {
		if name := fmt.Sprintf("%q", stream.Enforcer); d.At.Sub(stream.LastTime) < silentAfter {
			live = append(live, name)
		} else {
			silent = append(silent, name)
		}
	}
	if len(live) > 0 {
		return status.Errorf(codes.FailedPrecondition,
			"nothing was written, since these enforcers have not said that they obey %ss: %s; upgrade them, and the recorders", d.Kind, nameSome(live))
	}
	if len(silent) > 0 {
		d.warn("these enforcers are silent, and are too old to obey if they still serve: %s", nameSome(silent))
	}
	return nil
}

func nameSome(names []string) string {
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > namedEnforcers {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:namedEnforcers], ", "), len(names)-namedEnforcers)
	}
	return strings.Join(names, ", ")
}

// unsupporting returns the open streams of enforcers whose markers do not say that they obey controls.
func (s *Service) unsupporting(ctx context.Context) ([]ledger.Stream, error) {
	if s.Ledger == nil {
		return nil, errNoLedger
	}
	ctx, cancel := context.WithTimeout(ctx, ledgerWait)
	defer cancel()
	streams, err := s.Ledger.OpenStreams(ctx)
	if err != nil {
		return nil, err
	}
	streams = slices.DeleteFunc(streams, func(stream ledger.Stream) bool { return stream.Kind != ledger.EnforcerStream || stream.Closed })
	s.mu.Lock()
	known := s.obeying
	s.mu.Unlock()
	obeying := map[string]bool{}
	var unknown []string
	for _, stream := range streams {
		if obeying[stream.Name] = known[stream.Name]; !known[stream.Name] {
			unknown = append(unknown, stream.Name)
		}
	}
	found, err := tables.Of(s.Ledger).StreamsWith(ctx, ledgerv1.Feature_FEATURE_CONTROLS, unknown)
	if err != nil {
		return nil, err
	}
	for _, name := range found {
		obeying[name] = true
	}
	s.mu.Lock()
	s.obeying = obeying
	s.mu.Unlock()
	return slices.DeleteFunc(streams, func(stream ledger.Stream) bool { return obeying[stream.Name] }), nil
}

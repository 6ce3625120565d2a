package status

import (
	"context"
	"fmt"
	"time"

	"quotaledger/internal/tables"
	"quotaledger/ledger/recorder"
)

// setAsideShown is how long a record that was set aside is worth a warning.
const setAsideShown = 24 * time.Hour

// log compares the ledger with Kafka. It only warns if it cannot look: other parts name a store that
// is away, and a principal may lack the right to read the recorders' group.
func (l *look) log(ctx context.Context) error {
	if err := l.logFaults(ctx); err != nil {
		l.add("log", Warning, l.cause(err))
	}
	return nil
}

func (l *look) logFaults(ctx context.Context) error {
	faults, err := l.stores.LogFaults(ctx)
	if err != nil {
		return err
	}
	l.logFindings("log", faults)
	store, err := l.stores.ClickHouse(ctx)
	if err != nil {
		return err
	}
	topics, err := tables.Of(store).SetAsideSince(ctx, l.now().Add(-setAsideShown))
	if err != nil {
		return err
	}
	for _, t := range topics {
		l.add("log", Warning, fmt.Sprintf("%s has records that were set aside in the last day: %d, the latest because %s; the view set_aside has them", t.Topic, t.Records, t.Cause))
	}
	if len(faults)+len(topics) == 0 {
		l.add("log", OK, "the ledger has all that recorders have read")
	}
	return nil
}

// logFindings fails a part for each fault that nobody has set aside.
func (l *look) logFindings(part string, faults []recorder.Fault) {
	for _, f := range faults {
		if f.SetAsideBy == "" {
			l.add(part, Failing, f.Message)
		} else {
			l.add(part, Warning, "set aside by "+f.SetAsideBy+": "+f.Message)
		}
	}
}

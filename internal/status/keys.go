package status

import "context"

// keys only warns if it cannot look: other parts name a store that is away.
func (l *look) keys(ctx context.Context) error {
	faults, err := l.stores.KeyFaults(ctx)
	l.logFindings("keys", faults)
	if err != nil {
		l.add("keys", Warning, "cannot tell whether every key that has signed a record is trusted: "+l.cause(err))
	} else if len(faults) == 0 {
		l.add("keys", OK, "every key that has signed a record is listed")
	}
	return nil
}

package status

import (
	"context"
	"fmt"

	"quotaledger/billing/books"
	"quotaledger/billing/sink"
)

// sinks finds dead letters, which are money or news that waits for a person, and set-ups that would lose some.
func (l *look) sinks(ctx context.Context) error {
	sinks, err := sink.New(l.stores.Config.Billing.Sinks)
	if err != nil {
		// The secrets may be given to the biller alone.
		l.add("sinks", Warning, "not looked at: "+err.Error())
		return nil
	}
	for _, to := range sinks {
		if err := l.deadLetters(ctx, to.Name()); err != nil {
			l.add("sinks", Failing, l.cause(err))
			return nil
		}
	}
	for _, to := range sinks {
		for _, warning := range sink.Warnings(ctx, to, l.stores.Config.Billing.Grace, l.now()) {
			l.add("sinks", Warning, to.Name()+": "+warning)
		}
	}
	return nil
}

func (l *look) deadLetters(ctx context.Context, name string) error {
	store, err := l.stores.ClickHouse(ctx)
	if err != nil {
		return err
	}
	dead, cause := 0, ""
	filter := books.DeliveryFilter{Sink: name, States: []books.DeliveryState{books.Dead, books.Disabled}}
	err = books.New(store).Deliveries(ctx, filter, func(d books.Delivery) error {
		dead, cause = dead+1, d.Detail
		return nil
	})
	switch {
	case err != nil:
	case dead > 0:
		l.add("sinks", Failing, fmt.Sprintf("%s has dead letters: %d, such as %q; see `billing deliveries --state dead,disabled`", name, dead, cause))
	default:
		l.add("sinks", OK, name+" has no dead letters")
	}
	return err
}

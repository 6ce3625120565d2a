package billing

import (
	"context"

	"quotaledger/billing/books"
	"quotaledger/billing/internal/turn"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/restate"
	"quotaledger/internal/tables"
)

func init() {
	billingstore.Replace = func(biller any, replace func(billingstore.Stores) billingstore.Stores) {
		b := biller.(*Biller)
		b.useStores(replace(b.configuredStores()))
	}
}

// configuredStores returns the ClickHouse and the Kafka of the biller's config.
func (b *Biller) configuredStores() billingstore.Stores {
	store := b.config.Store
	kept := books.New(store)
	return billingstore.Stores{
		Books: kept, Watched: kept, Ledger: store, Entries: tables.Restating(tables.Of(store)), Now: tables.Of(store).Now,
		Credit:        tables.Credit(tables.Of(store)),
		OpenAdjusting: b.openUnrecorded,
		NewLog:        func() restate.Log { return &entryLog{biller: b} },
		TakeTurn: func(ctx context.Context) (billingstore.Turn, error) {
			taken, err := turn.Take(ctx, b.config.Kafka, kept)
			if err != nil {
				return nil, err
			}
			return taken, nil
		},
	}
}

func (b *Biller) useStores(s billingstore.Stores) {
	b.books, b.ledger, b.entries, b.newLog, b.newTurn, b.storeNow = s.Books, s.Ledger, s.Entries, s.NewLog, s.TakeTurn, s.Now
	b.openAdjusting, b.credit = s.OpenAdjusting, s.Credit
	if b.watcher = nil; s.Watched != nil {
		b.watcher = newWatcher(b, s.Watched)
	}
}

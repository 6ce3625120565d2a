package projection

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/internal/tables"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/recorder"
	"quotaledger/ledger/release"
)

// latePage bounds the records that are held at once. Each may be half a megabyte.
const latePage = 200

// RecordLate judges again the releases and tenant records that a recorder set aside for their keys. Those that count
// under the log's present keys go into their views, and out of the view set_aside. It returns how many did.
func RecordLate(ctx context.Context, log *release.Log, topics kafka.Config, store *clickhouse.Store) (recorded int, err error) {
	handlers := Handlers(log, store)
	for _, topic := range []kafka.Topic{kafka.Releases, kafka.Tenants} {
		for from, more := int64(0), true; more; {
			// A release may have been refused only because it builds on one that waited for its key.
			page, err := tables.Of(store).SetAsideRecords(ctx, topics.Topic(topic), topic == kafka.Tenants, from, latePage)
			if err != nil {
				return recorded, err
			} else if len(page) == 0 {
				break
			}
			changed, err := judgeAgain(ctx, handlers[topic], page)
			if err == nil {
				err = store.SetAside(ctx, changed)
			}
			if err != nil {
				return recorded, err
			}
			for _, r := range changed {
				if r.Cause == "" {
					recorded++
				}
			}
			from, more = page[len(page)-1].Offset+1, len(page) == latePage
		}
	}
	return recorded, nil
}

// judgeAgain gives records to their handler, and returns those whose cause has changed. One that was recorded has none.
func judgeAgain(ctx context.Context, handle recorder.Handler, page []tables.SetAsideRecord) (changed []clickhouse.Unreadable, err error) {
	records, causes := make([]*kgo.Record, len(page)), map[*kgo.Record]string{}
	for i, r := range page {
		records[i] = &kgo.Record{Topic: r.Topic, Offset: r.Offset, Timestamp: r.Time, Key: []byte(r.Key), Value: []byte(r.Value)}
	}
	err = handle(ctx, records, func(r *kgo.Record, cause error) { causes[r] = cause.Error() })
	if half := len(page) / 2; errors.Is(err, recorder.ErrNewerFormat) && half > 0 {
		first, firstErr := judgeAgain(ctx, handle, page[:half])
		second, secondErr := judgeAgain(ctx, handle, page[half:])
		return append(first, second...), errors.Join(firstErr, secondErr)
	} else if errors.Is(err, recorder.ErrNewerFormat) {
		return nil, nil // It stays as it is, for a later release.
	} else if err != nil {
		return nil, err
	}
	for i, r := range records {
		if causes[r] != page[i].Cause {
			changed = append(changed, clickhouse.Unreadable{Topic: r.Topic, Offset: r.Offset, Time: r.Timestamp, Key: r.Key, Value: r.Value, Cause: causes[r]})
		}
	}
	return changed, nil
}

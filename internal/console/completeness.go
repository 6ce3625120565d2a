package console

import (
	"context"
	"net/http"
	"time"

	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

const (
	// longestHealthyLag is above the 24 s by which a resting region's watermark trails.
	longestHealthyLag = 30 * time.Second
	watermarkWait     = 5 * time.Second
)

// completeness says up to when the ledger had every entry, just before a page read it.
type completeness struct {
	// UpTo is the lowest watermark. It is 0 if a region has none yet, or if none could be read.
	UpTo policy.Instant
	Lag  time.Duration
	// Region has that watermark.
	Region string
	// Behind says that the lag is more than a healthy ledger's, or is not known.
	Behind bool
	// Staff may be told the region, and where to look for the cause.
	Staff bool
}

func completenessOf(watermarks []clickhouse.RegionWatermark, now policy.Instant) (c completeness) {
	for i, w := range watermarks {
		if i == 0 || w.Time < c.UpTo {
			c.UpTo, c.Region = w.Time, w.Region
		}
	}
	c.Lag = now.Sub(c.UpTo)
	c.Behind = c.Lag > longestHealthyLag
	return c
}

// readCompleteness fails no page: without watermarks, the notice says that nothing is known.
func (c *console) readCompleteness(ctx context.Context, v *visit) {
	ctx, cancel := context.WithTimeout(ctx, watermarkWait)
	defer cancel()
	watermarks, err := c.Store.Watermarks(ctx)
	if err != nil {
		watermarks = nil
	}
	v.ledger = completenessOf(watermarks, v.now)
	v.ledger.Staff = !v.isTenant()
}

type completenessKey struct{}

// withCompleteness has the frame of the request's answer show the notice, if the ledger is behind.
func withCompleteness(r *http.Request, c completeness) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), completenessKey{}, c))
}

// completenessFor returns what the frame says of the ledger. A page that tells of a store's failure says no more.
func completenessFor(r *http.Request, status int) (c completeness) {
	if status < http.StatusInternalServerError {
		c, _ = r.Context().Value(completenessKey{}).(completeness)
	}
	return c
}

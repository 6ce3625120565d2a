package clock

import (
	"context"
	"time"
)

// CallerGone reports whether the caller has cancelled, or its deadline has passed. It reads the time itself,
// because in an overload the timer that ends a context runs late.
func CallerGone(ctx context.Context) bool {
	deadline, limited := ctx.Deadline()
	return ctx.Err() != nil || limited && time.Until(deadline) <= 0
}

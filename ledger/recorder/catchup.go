package recorder

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// CatchUp records until the ledger has everything that the log held at the call. Other recorders
// may share the work. It reports the records that are left a few times a second, and at the end 0.
func (r *Recorder) CatchUp(ctx context.Context, report func(left int64)) error {
	ends, err := r.offsets.Ends(ctx)
	if err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	running, stop := context.WithCancel(groupCtx)
	group.Go(func() error { return r.Run(running) })
	group.Go(func() error {
		defer stop()
		for {
			// An outage of Kafka is waited out, as Run does.
			if recorded, err := r.offsets.Recorded(running); err == nil {
				left := recorded.Behind(ends)
				if report(left); left == 0 {
					return nil
				}
			}
			select {
			case <-running.Done():
				return ctx.Err()
			case <-time.After(200 * time.Millisecond):
			}
		}
	})
	return group.Wait()
}

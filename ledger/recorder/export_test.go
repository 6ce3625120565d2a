package recorder

import "context"

// Lag returns how many records the group has yet to store.
func (o *Offsets) Lag(ctx context.Context) (int64, error) {
	ends, err := o.Ends(ctx)
	if err != nil {
		return 0, err
	}
	recorded, err := o.Recorded(ctx)
	return recorded.Behind(ends), err
}

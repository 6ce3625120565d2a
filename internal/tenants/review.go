package tenants

import "context"

// Review ties a Set to the dry run that a person saw before it. A record has no id, so without a review a Set that
// is sent again after its record was undone cannot be told from a wish to make the change again.
type Review struct {
	// Repeat is that of the record that the dry run showed. Once that record is written, the Set writes nothing.
	Repeat uint32
}

type reviewKey struct{}

// WithReview is for a call of Set from within the process. A dry run fills the review in, and any other call confirms it.
func WithReview(ctx context.Context, r *Review) context.Context {
	return context.WithValue(ctx, reviewKey{}, r)
}

func reviewOf(ctx context.Context) *Review {
	r, _ := ctx.Value(reviewKey{}).(*Review)
	return r
}

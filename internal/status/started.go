package status

import "slices"

// Started reports whether nothing fails, and nothing is left that a start brings by itself: a proven Redis, a
// watermark and a ready enforcer. Other warnings need a person, so nobody should wait for them.
func Started(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool {
		return f.State == Failing || f.State == Warning && slices.Contains([]string{"redis", "watermark", "enforcer"}, f.Part)
	})
}

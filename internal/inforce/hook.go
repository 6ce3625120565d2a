// Package inforce is the step after a write that makes enforcers obey it. The services know it only as a Hook.
package inforce

import "context"

// NotYet begins every warning of a Hook.
const NotYet = "this is recorded, but not yet in force"

// Write names a write that the log has taken.
type Write struct {
	// Tenants are those that it changes, normalized. With none, it may change any.
	Tenants []string
	// Backdated says that it changes the past: a void, a restatement, or anything that was given an earlier time.
	Backdated bool
}

// Hook returns once Redis has a write, so that every healthy enforcer obeys it within a second. If that
// cannot be done in time, it returns a warning. The write stands either way.
type Hook func(context.Context, Write) (warning string)

// Await calls the hook, and returns its warning if it has one. A nil Hook does nothing.
func (h Hook) Await(ctx context.Context, w Write) []string {
	if h == nil {
		return nil
	}
	if warning := h(ctx, w); warning != "" {
		return []string{warning}
	}
	return nil
}

package access

import "context"

// anyone stands for every caller of a server that asks for no credentials.
var anyone = Caller{Name: "anonymous", Role: Operator}

type callerKey struct{}

func withCaller(ctx context.Context, caller *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf returns who asked for a page or a change, or nil if that is not known.
func CallerOf(ctx context.Context) *Caller {
	caller, _ := ctx.Value(callerKey{}).(*Caller)
	return caller
}

// Actor returns the name under which a change is recorded.
func Actor(ctx context.Context) string {
	if caller := CallerOf(ctx); caller != nil {
		return caller.Name
	}
	return anyone.Name
}

// May reports whether the route would admit the caller, who may be nil. A tenant is taken to ask about itself.
func (c *Caller) May(pattern string) bool {
	return c != nil && routes[pattern].admit(c, c.Tenant) == nil
}

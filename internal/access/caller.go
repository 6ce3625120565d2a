package access

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// anyone stands for every caller of a server that asks for no credentials.
var anyone = Caller{Name: "anonymous", Role: Operator, MovesMoney: true}

type callerKey struct{}

// WithCaller returns a context in which CallerOf finds the caller.
func WithCaller(ctx context.Context, caller *Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerOf returns who asked for a page or called the backend API, or nil if that is not known.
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

// WithActor returns the context of a command that works on the stores, and so may do anything.
func WithActor(ctx context.Context, name string) context.Context {
	return WithCaller(ctx, &Caller{Name: name, Role: Operator, MovesMoney: true})
}

// OwnTenant returns the one tenant that the caller may see, if it has the role tenant.
func OwnTenant(ctx context.Context) (tenant string, own bool) {
	if caller := CallerOf(ctx); caller != nil && caller.Role == Tenant {
		return caller.Tenant, true
	}
	return "", false
}

// NeedTenantOf refuses a tenant's request that names another tenant, or none.
func NeedTenantOf(ctx context.Context, request any) error {
	if own, is := OwnTenant(ctx); is && tenantOf(request) != own {
		return status.Error(codes.PermissionDenied, CallerOf(ctx).otherTenant(tenantOf(request)).Error())
	}
	return nil
}

func tenantOf(request any) string {
	if named, ok := request.(interface{ GetTenant() string }); ok {
		return named.GetTenant()
	}
	return ""
}

func (c *Caller) otherTenant(asked string) error {
	if asked == "" {
		return fmt.Errorf("tenant: a request with a tenant's token must still name the tenant, once; give %q", c.Tenant)
	}
	return fmt.Errorf("%q may ask only about the tenant %q", c.Name, c.Tenant)
}

// SeesMoney reports whether the caller may be shown what a tenant is charged.
func SeesMoney(ctx context.Context) bool {
	caller := CallerOf(ctx)
	return caller == nil || caller.MovesMoney || caller.Role == Tenant || slices.Contains(readingMoney.roles, caller.Role)
}

// NeedSeesMoney refuses a caller who may not be shown money. what says what would show it.
func NeedSeesMoney(ctx context.Context, what string) error {
	if SeesMoney(ctx) {
		return nil
	}
	caller := CallerOf(ctx)
	return status.Errorf(codes.PermissionDenied, "%s needs %s, and %q has the role %s", what, readingMoney.needs(), caller.Name, caller.Role)
}

// NeedMovesMoney refuses a caller without that right. It is for a route on which only some requests move money;
// what says which, as in "a discount".
func NeedMovesMoney(ctx context.Context, what string) error {
	if caller := CallerOf(ctx); caller != nil && !caller.MovesMoney {
		return status.Error(codes.PermissionDenied, caller.lacksMoney(what).Error())
	}
	return nil
}

func (c *Caller) lacksMoney(what string) error {
	return fmt.Errorf("%s needs `moves_money: true`, which %q does not have", what, c.Name)
}

// May reports whether the route would admit the caller, who may be nil. A tenant is taken to ask about itself.
func (c *Caller) May(pattern string) bool {
	return c != nil && routes[pattern].admit(c, c.Tenant) == nil
}

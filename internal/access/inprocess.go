package access

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Guarded puts a connection within the process behind the rule of each RPC. The caller is the context's.
func Guarded(conn grpc.ClientConnInterface) grpc.ClientConnInterface { return guarded{conn} }

type guarded struct{ grpc.ClientConnInterface }

func (g guarded) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	if err := CallerOf(ctx).Need(method, tenantOf(request)); err != nil {
		return err
	}
	return g.ClientConnInterface.Invoke(ctx, method, request, reply, options...)
}

// Need refuses a caller whom the RPC's rule would not admit with a request that names the tenant. The caller may be nil.
func (c *Caller) Need(method, tenant string) error {
	if err := rpcs[method].admit(c, tenant); err != nil {
		return status.Error(codes.PermissionDenied, err.Error())
	}
	return nil
}

// MayCall reports whether the RPC's rule would admit the caller, who may be nil. A tenant is taken to ask about itself.
func (c *Caller) MayCall(method string) bool { return c != nil && c.Need(method, c.Tenant) == nil }

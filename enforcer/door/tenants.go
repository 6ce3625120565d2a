package door

import (
	"context"
	"net/http"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/httpjson"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// MountTenants serves the Tenants service as JSON.
func MountTenants(mux Mux, service quotaledgerv1.TenantsServer) {
	mux.Handle("POST /v1/tenants", post(service.Set))
	mux.Handle("GET /v1/tenant", get("tenant", func(ctx context.Context, name string) (proto.Message, error) {
		return service.Get(ctx, &quotaledgerv1.GetTenantRequest{Tenant: name})
	}))
	mux.Handle("GET /v1/tenants", get("after", func(ctx context.Context, after string) (proto.Message, error) {
		return service.List(ctx, &quotaledgerv1.ListTenantsRequest{After: after})
	}))
}

// get serves an RPC that takes one parameter.
func get(parameter string, rpc func(context.Context, string) (proto.Message, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if len(query[parameter]) > 1 || len(query) > len(query[parameter]) {
			httpjson.Problem(invalid("query", "takes one parameter, "+parameter)).Write(w)
			return
		}
		response, err := rpc(r.Context(), query.Get(parameter))
		if err != nil {
			httpjson.Problem(err).Write(w)
			return
		}
		httpjson.Write(w, http.StatusOK, httpjson.Style, response)
	})
}

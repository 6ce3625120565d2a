package client

import (
	"context"
	"net/http"

	"google.golang.org/grpc/status"

	"quotaledger/internal/problem"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// Middleware checks each request before its handler runs. A denied one is answered 429, 403 or 503
// with a problem+json body.
//
// describe returns a new check for the request, or nil to leave the request unchecked. Take the
// tenant from what authentication established, never from a header that the caller can set. If the
// check names neither an endpoint nor a path, the request's method and path are filled in.
func (c *Client) Middleware(describe func(*http.Request) *quotaledgerv1.CheckRequest) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request := describe(r)
			if request == nil {
				next.ServeHTTP(w, r)
				return
			}
			if request.GetEndpoint() == "" && request.GetPath() == "" {
				request.Method, request.Path = r.Method, r.URL.EscapedPath()
			}
			decision, err := c.check(r.Context(), request)
			if err != nil {
				problem.Plain(http.StatusBadRequest, status.Convert(err).Message()).Write(w)
				return
			}
			for name, value := range decision.GetHeaders() {
				w.Header().Set(name, value)
			}
			if decision != nil && !decision.GetAllowed() {
				problem.Denial(decision.GetReason(), decision.GetDeniedBy(), decision.GetDecisionId()).Write(w)
				return
			}
			c.admit(r.Context(), request, decision, func(ctx context.Context) { next.ServeHTTP(w, r.WithContext(ctx)) })
		})
	}
}

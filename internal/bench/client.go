package bench

import (
	"cmp"
	"context"

	"google.golang.org/grpc"

	"quotaledger/enforcer/client"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// throughClients makes each call with the Go client of its connection. That client's checks always have a deadline.
func throughClients(load Load, conns []*grpc.ClientConn) Call {
	clients := map[*grpc.ClientConn]*client.Client{}
	for _, conn := range conns {
		clients[conn] = client.New(conn, client.Options{Timeout: cmp.Or(load.Timeout, lastAnswerWait)})
	}
	return func(ctx context.Context, conn *grpc.ClientConn, _ int, nextTenant func() string) (Counts, error) {
		decision, err := clients[conn].Check(ctx, &quotaledgerv1.CheckRequest{Tenant: nextTenant(), Priority: load.Priority})
		return CountOf(decision), err
	}
}

// CountOf counts one decision.
func CountOf(decision *quotaledgerv1.CheckResponse) Counts {
	var r reply
	r.count(decision.GetAllowed(), []byte(decision.GetReason()), []byte(decision.GetDecisionId()))
	if decision.GetDegraded() {
		r.Degraded++
	}
	return r.Counts
}

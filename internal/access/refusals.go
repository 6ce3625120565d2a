package access

import (
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The labels of the count of refusals.
const (
	doorGRPC, doorHTTP, doorConsole = "grpc", "http", "console"
	unauthenticated, forbidden      = "unauthenticated", "forbidden"
)

// refusalLogEvery keeps a gateway with a wrong token from filling the log.
const refusalLogEvery = 10 * time.Second

func newRefusals() *prometheus.CounterVec {
	refusals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "quotaledger_access_refusals_total", Help: "Requests and sign-ins that were refused for their credentials, role or origin.",
	}, []string{"door", "reason"})
	for _, door := range []string{doorGRPC, doorHTTP, doorConsole} {
		refusals.WithLabelValues(door, unauthenticated)
		refusals.WithLabelValues(door, forbidden)
	}
	return refusals
}

// Metrics counts what the guard refused. A gateway that fails open hides that from everyone else.
func (g *Guard) Metrics() prometheus.Collector { return g.refusals }

func reasonOf(refusal error) string {
	if errors.Is(refusal, errAnonymous) {
		return unauthenticated
	}
	return forbidden
}

// refused counts a refusal, and logs one now and then.
func (g *Guard) refused(door, reason, route, from string, cause error) {
	g.refusals.WithLabelValues(door, reason).Inc()
	now, last := time.Now(), g.refusalLogged.Load()
	if (last == nil || now.Sub(*last) >= refusalLogEvery) && g.refusalLogged.CompareAndSwap(last, &now) {
		g.log.Warn("access was refused", "route", route, "from", from, "cause", cause)
	}
}

package access

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/metadata"
)

func TestRefusalsAreCounted(t *testing.T) {
	config, tokens := everyRole(t)
	g := newGuard(t, config)
	s := newSite(t, g)
	for _, token := range []string{"", "mistyped", tokens["signup"], tokens["operator"]} {
		s.request(http.MethodPost, "/v1/check", "Authorization", "Bearer "+token)
		s.request(http.MethodGet, "/console/tenants", "Authorization", "Bearer "+token)
		_ = g.SignIn(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/console/sign-in", nil), token)
		_, _ = g.admitRPC(metadata.NewIncomingContext(t.Context(), metadata.Pairs("authorization", "Bearer "+token)), "/quotaledger.v1.Enforcer/Check", "")
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(g.Metrics())
	families, err := registry.Gather()
	must(t, err)
	got := map[string]float64{}
	for _, m := range families[0].GetMetric() {
		got[m.GetLabel()[0].GetValue()+" "+m.GetLabel()[1].GetValue()] = m.GetCounter().GetValue()
	}
	want := map[string]float64{
		"grpc unauthenticated": 2, "grpc forbidden": 1, "http unauthenticated": 2, "http forbidden": 1,
		// A page that is asked for with no credentials only leads to the sign-in.
		"console unauthenticated": 3, "console forbidden": 2,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

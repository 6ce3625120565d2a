package access

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"quotaledger/ledger/release"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestAMintedTokenReadsItsTenantUntilItOrItsKeyEnds(t *testing.T) {
	key, revoked, author, later := release.NewKey(), release.NewKey(), release.NewKey(), time.Now().Add(time.Hour)
	trusted := release.Trust{key.Trusted("api", release.Tenants), revoked.Trusted("old", release.Tenants), author.Trusted("ann", release.Author)}
	trusted[1].Revoked = policy.InstantOf(time.Now())
	mint := func(key release.Key, tenant string, expires time.Time) string {
		token, err := key.MintToken(tenant, expires)
		must(t, err)
		return token
	}
	good := mint(key, "acme", later)
	parts := strings.Split(mint(key, "globex", later), ".")
	parts[1] = strings.Split(good, ".")[1]
	bad := map[string]string{
		"expired": mint(key, "acme", time.Now()), "of a revoked key": mint(revoked, "acme", later), "of an author's key": mint(author, "acme", later),
		"of an unknown key": mint(release.NewKey(), "acme", later), "changed": strings.Join(parts, "."), "cut": good[:strings.LastIndex(good, ".")+1],
	}

	withCallers, _ := everyRole(t)
	for _, config := range []Config{withCallers, {}} {
		g := newGuard(t, config)
		must(t, g.Reload(config, trusted))
		s := newSite(t, g)
		conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		expect := func(name, token, tenant string, want int, code codes.Code) {
			t.Helper()
			for _, path := range []string{"/v1/usage", "/v1/periods", "/console/tenant"} {
				if got := s.request(http.MethodGet, "http://localhost"+path+"?tenant="+tenant, "Authorization", "Bearer "+token); got != want {
					t.Errorf("a token that is %s on %s: %d", name, path, got)
				}
			}
			ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
			if _, err := quotaledgerv1.NewEnforcerClient(conn).Usage(ctx, &quotaledgerv1.UsageRequest{Tenant: tenant}); status.Code(err) != code {
				t.Errorf("a token that is %s over gRPC: %v", name, err)
			}
		}
		expect("good", good, "acme", http.StatusNoContent, codes.Aborted)
		expect("another's", good, "globex", http.StatusForbidden, codes.PermissionDenied)
		for name, token := range bad {
			expect(name, token, "acme", http.StatusUnauthorized, codes.Unauthenticated)
		}

		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/console/", nil)
		must(t, g.SignIn(w, r, good))
		r.AddCookie(w.Result().Cookies()[0])
		if now, then := g.signedIn(r, time.Now()), g.signedIn(r, later); now == nil || now.Tenant != "acme" || then != nil {
			t.Errorf("the session is %v, and %v once the token has expired", now, then)
		}
	}
}

package console

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"golang.org/x/oauth2"

	"quotaledger/internal/access"
	"quotaledger/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t *testing.T) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	return key
}

type claims = map[string]any

// startProvider serves the authorization code flow with PKCE, and signs in one person with no questions.
// It publishes one key, and signs with another if told to.
func startProvider(t *testing.T, person claims, wrongKey bool) *httptest.Server {
	key := newKey(t)
	discovery := &oidctest.Server{Algorithms: []string{oidc.ES256}, PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: "k", Algorithm: oidc.ES256}}}
	if wrongKey {
		key = newKey(t)
	}
	mux := http.NewServeMux()
	server := httptest.NewUnstartedServer(mux)
	issuer := "http://" + server.Listener.Addr().String()
	discovery.SetIssuer(issuer)
	mux.Handle("/", discovery)
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		// The code carries the request, so that the provider has nothing to remember.
		answer := url.Values{"state": {r.FormValue("state")}, "code": {r.URL.RawQuery}}
		if person == nil {
			answer = url.Values{"state": answer["state"], "error": {"access_denied"}}
		}
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?"+answer.Encode(), http.StatusFound)
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		asked, _ := url.ParseQuery(r.FormValue("code"))
		if _, secret, _ := r.BasicAuth(); secret != "client-secret" || asked.Get("code_challenge") != oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) {
			http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
			return
		}
		all := claims{"iss": issuer, "aud": asked.Get("client_id"), "sub": "u1", "nonce": asked.Get("nonce"), "exp": time.Now().Add(time.Hour).Unix()}
		maps.Copy(all, person)
		text, _ := json.Marshal(all)
		_ = json.NewEncoder(w).Encode(claims{"access_token": "unused", "token_type": "Bearer", "id_token": oidctest.SignIDToken(key, "k", oidc.ES256, string(text))})
	})
	server.Start()
	t.Cleanup(server.Close)
	return server
}

// visitor has a console with no stores, and a client that keeps its cookies.
type visitor struct {
	t      *testing.T
	base   string
	client *http.Client
}

func startConsole(t *testing.T, config access.Config) *visitor {
	server := httptest.NewUnstartedServer(nil)
	base := "http://" + server.Listener.Addr().String()
	if config.OIDC.Issuer != "" {
		config.OIDC.RedirectURL = base + "/console/oidc/callback"
	}
	log := slog.New(slog.DiscardHandler)
	guard, err := access.New(config, log)
	must(t, err)
	mux := guard.NewMux()
	Mount(mux, Config{Guard: guard, Log: log, History: policy.NewHistory(policy.PrivateKey{})})
	server.Config.Handler, err = mux.Handler()
	must(t, err)
	server.Start()
	t.Cleanup(server.Close)
	jar, _ := cookiejar.New(nil)
	return &visitor{t, base, &http.Client{Jar: jar}}
}

// expect gets a page, or posts a form to it, and follows redirects.
func (v *visitor) expect(path string, form url.Values, status int, words string) {
	v.t.Helper()
	send := func() (*http.Response, error) { return v.client.PostForm(v.base+path, form) }
	if form == nil {
		send = func() (*http.Response, error) { return v.client.Get(v.base + path) }
	}
	response, err := send()
	must(v.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(v.t, err)
	if response.StatusCode != status || !strings.Contains(string(body), words) {
		v.t.Errorf("%s: want %d and %q, got %d and:\n%s", path, status, words, response.StatusCode, body)
	}
}

// noStores is a page that names its visitor and needs no store.
const noStores = "/console/nowhere"

func oidcConfig(issuer string) access.Config {
	return access.Config{OIDC: access.OIDC{Issuer: issuer, ClientID: "console", ClientSecret: "client-secret", Grants: []access.Grant{
		{Claim: "email", Value: "ann@example.com", Role: access.Operator},
		{Claim: "groups", Value: "support", Role: access.Viewer},
		{Claim: "groups", Value: "customers", Role: access.Tenant, TenantClaim: "org"},
	}}}
}

func TestSigningInWithOIDC(t *testing.T) {
	support := []string{"staff", "support"}
	for name, c := range map[string]struct {
		person   claims
		wrongKey bool
		admitted bool
		words    string
	}{
		"by address":            {claims{"email": "ann@example.com", "email_verified": true}, false, true, "ann@example.com, operator"},
		"by group":              {claims{"groups": support}, false, true, "u1, viewer"},
		"a tenant's person":     {claims{"groups": "customers", "org": "acme"}, false, true, "tenant?tenant=acme"},
		"of no tenant":          {claims{"groups": "customers"}, false, false, "has no role here"},
		"an unverified address": {claims{"email": "ann@example.com"}, false, false, "has no role here"},
		"for another client":    {claims{"groups": support, "aud": "wiki"}, false, false, "not valid"},
		"expired":               {claims{"groups": support, "exp": 1}, false, false, "not valid"},
		"by an unknown key":     {claims{"groups": support}, true, false, "not valid"},
		"for another sign-in":   {claims{"groups": support, "nonce": "old"}, false, false, "another sign-in"},
		"refused":               {nil, false, false, "access_denied"},
	} {
		t.Run(name, func(t *testing.T) {
			v := startConsole(t, oidcConfig(startProvider(t, c.person, c.wrongKey).URL))
			v.expect("/console/calls?q=x", nil, http.StatusUnauthorized, "oidc/start?next=%2Fconsole%2Fcalls%3Fq%3Dx")
			status := http.StatusUnauthorized
			if c.admitted {
				status = http.StatusNotFound
			}
			v.expect("/console/oidc/start?next="+noStores, nil, status, c.words)
			if c.admitted {
				v.expect("/console/sign-out", url.Values{}, http.StatusUnauthorized, "Sign in")
			}
			v.expect("/console/tenants", nil, http.StatusUnauthorized, "Sign in")
		})
	}
}

func TestAProviderThatFailsSaysHow(t *testing.T) {
	provider := startProvider(t, claims{"groups": "support"}, false)
	config := oidcConfig(provider.URL)
	config.OIDC.ClientSecret = "mistyped"
	v := startConsole(t, config)
	v.expect("/console/oidc/start", nil, http.StatusUnauthorized, "oidc.client_secret")
	v.expect("/console/oidc/callback?state=s&code=c", nil, http.StatusUnauthorized, "did not start in this browser")
	provider.Close()
	startConsole(t, config).expect("/console/oidc/start", nil, http.StatusUnauthorized, "cannot reach the provider")
}

func TestSigningInWithAToken(t *testing.T) {
	callers := []access.Caller{{Name: "support", Role: access.Viewer}, {Name: "edge", Role: access.Gateway}}
	viewer, _ := callers[0].NewToken()
	gateway, _ := callers[1].NewToken()
	v := startConsole(t, access.Config{Callers: callers})
	signIn := func(token string, status int, words string) {
		t.Helper()
		v.expect("/console/sign-in", url.Values{"token": {token}, "next": {noStores}}, status, words)
	}
	v.expect("/console/sign-in?next="+noStores, nil, http.StatusOK, `value="`+noStores)
	signIn("mistyped", http.StatusUnauthorized, "not known here")
	signIn(gateway, http.StatusUnauthorized, "has the role gateway")
	signIn(" "+viewer+"\n", http.StatusNotFound, "support, viewer")
	v.expect("/console/periods", nil, http.StatusForbidden, "has the role viewer")
	v.expect("/console/rollback", url.Values{}, http.StatusForbidden, "has the role viewer")
}

func TestASignInLeadsOnlyToTheConsole(t *testing.T) {
	for _, address := range []string{"", "https://page.example/console/", "//page.example", "/console/../v1/auth", `/console/\page.example`, "/console/%2e%2e/x"} {
		if got := ownPage(address); got != Path {
			t.Errorf("%q leads to %q", address, got)
		}
	}
	if own := "/console/calls?q=a.b"; ownPage(own) != own {
		t.Errorf("%q leads to %q", own, ownPage(own))
	}
}

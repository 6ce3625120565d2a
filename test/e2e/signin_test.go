//go:build real

package e2e

import (
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
	"quotaledger/ledger/release"
	"quotaledger/test/servers"
)

// signInByOIDC fills in the provider's two forms.
func (p *person) signInByOIDC(console, name string, want int, wanted ...string) {
	p.t.Helper()
	action := func(page string) string {
		return regexp.MustCompile(`<form [^>]*action="([^"]*)"`).FindStringSubmatch(page)[1]
	}
	login := p.expect(console+"oidc/start", nil, http.StatusOK, "Sign-in")
	consent := p.expect(action(login), url.Values{"prompt": {"login"}, "login": {name}, "password": {"any"}}, http.StatusOK, "Authorize")
	p.expect(action(consent), url.Values{"prompt": {"consent"}}, want, wanted...)
}

// mountedConfig is a config file that changes as one in Kubernetes does: a link in its path moves to another folder.
type mountedConfig struct {
	config.Config
	t   *testing.T
	dir string
}

func (m *mountedConfig) path() string { return filepath.Join(m.dir, "data", "config.yaml") }

func (m *mountedConfig) swap() {
	m.t.Helper()
	version, link := m.t.TempDir(), filepath.Join(m.dir, "new")
	must(m.t, m.Write(filepath.Join(version, "config.yaml")))
	must(m.t, os.Symlink(version, link))
	must(m.t, os.Rename(link, filepath.Dir(m.path())))
}

func TestPeopleSignInAndOutAndKeysAndCallersAreReloaded(t *testing.T) {
	t.Parallel()
	s := newSystem(t, stores{})
	// With no default plan, a tenant is unknown until its record counts.
	s.writePolicy(strings.Replace(standardPolicy(t), "default_plan: cases", "", 1))
	s.dev.start()
	s.dev.awaitHealthy()
	s.dev.stop()
	open := &mountedConfig{Config: s.writtenConfig(), t: t, dir: t.TempDir()}
	open.swap()
	roles := s.newProcess("roles", "serve", "--role", "enforcer,recorder,reconciler", "--config", open.path())
	roles.start()
	roles.awaitHealthy()

	secrets, err := servers.NewSecrets(t.TempDir())
	must(t, err)
	guarded := &mountedConfig{Config: open.Config, t: t, dir: t.TempDir()}
	startConsole := func(p *process) string {
		p.Ready = servers.Listens(p.http)
		p.start()
		return "https://" + p.http + "/console/"
	}
	newConsole := func(name string) *process {
		return s.newProcess(name, "serve", "--role", "console", "--config", guarded.path())
	}
	first, issuer := newConsole("first"), freeAddr(t)
	callback := "https://" + first.http + "/console/oidc/callback"
	node, err := servers.Program("oidc-node")
	must(t, err)
	provider := &servers.Process{
		Args: []string{node, "testdata/oidc-provider.cjs", strings.TrimPrefix(issuer, "127.0.0.1:"), callback},
		Log:  filepath.Join(s.dir, "provider.log"), Ready: servers.Listens(issuer),
	}
	must(t, provider.Start())
	t.Cleanup(provider.Kill)

	monitor, prometheus := newPerson(t, secrets.ClientTLS), access.Caller{Name: "prometheus", Role: access.Viewer}
	monitor.token, err = prometheus.NewToken()
	must(t, err)
	guarded.Access = access.Config{
		TLS:        access.TLS{Cert: secrets.CertFile, Key: secrets.KeyFile, ClientCA: secrets.CertFile},
		Callers:    []access.Caller{prometheus, {Name: "globex-portal", Role: access.Tenant, Tenant: "globex", Certificate: "quotaledger test"}},
		SessionKey: secrets.Password,
		OIDC: access.OIDC{Issuer: "http://" + issuer, ClientID: "quotaledger", ClientSecret: "client-secret", RedirectURL: callback, Grants: []access.Grant{
			{Claim: "groups", Value: "finance", Role: access.Finance, MovesMoney: true},
			{Claim: "groups", Value: "customers", Role: access.Tenant, TenantClaim: "org"},
			{Claim: "groups", Value: "support", Role: access.Support},
		}},
	}
	guarded.swap()
	a, b := startConsole(first), startConsole(newConsole("second"))

	// Each sees only its own.
	acmeCall, globexCall := roles.check(t, &request{Tenant: "acme"}).GetDecisionId(), roles.check(t, &request{Tenant: "globex"}).GetDecisionId()
	s.awaitRows("SELECT count() FROM decisions", "(2)")
	withCertificate := secrets.ClientTLS.Clone()
	withCertificate.Certificates = secrets.ServerTLS.Certificates
	ann, sam, tom, portal := newPerson(t, secrets.ClientTLS), newPerson(t, secrets.ClientTLS), newPerson(t, secrets.ClientTLS), newPerson(t, withCertificate)
	ann.expect(a+"sign-in", nil, http.StatusOK, "Sign in with your organisation's account")
	ann.signInByOIDC(a, "ann", http.StatusOK, "ann@example.com (id ", "finance")
	ann.expect(b+"periods", nil, http.StatusOK)
	sam.signInByOIDC(a, "sam", http.StatusOK, "sam@example.com, support")
	sam.expect(b+"periods", nil, http.StatusForbidden)
	sam.expect(b+"calls?outcome=all", nil, http.StatusOK, "acme", "globex")
	newPerson(t, secrets.ClientTLS).signInByOIDC(a, "eve", http.StatusUnauthorized, "has no role here")
	tom.signInByOIDC(a, "tom", http.StatusOK, "acme")
	for _, c := range []struct {
		*person
		own, other, ownCall, otherCall string
	}{{tom, "acme", "globex", acmeCall, globexCall}, {portal, "globex", "acme", globexCall, acmeCall}} {
		for _, page := range []string{"", "calls?outcome=all", "call?id=" + c.ownCall} {
			if strings.Contains(c.expect(b+page, nil, http.StatusOK, c.own), c.other) {
				t.Errorf("%s sees %s on the page %q", c.own, c.other, page)
			}
		}
		c.expect(b+"call?id="+c.otherCall, nil, http.StatusNotFound)
		for _, page := range []string{"tenant?tenant=" + c.other, "calls?tenant=" + c.other, "tenants", "changes"} {
			c.expect(b+page, nil, http.StatusForbidden)
		}
	}

	// A copy of a cookie ends with the sign-out, also at a console that starts later.
	copied := newPerson(t, secrets.ClientTLS)
	address, err := url.Parse(a)
	must(t, err)
	for _, cookie := range ann.client.Jar.Cookies(address) {
		copied.client.Jar.SetCookies(address, []*http.Cookie{cookie})
	}
	copied.expect(b+"releases", nil, http.StatusOK)
	ann.expect(a+"sign-out", url.Values{}, http.StatusUnauthorized, "Sign in")
	copied.expect(b+"releases", nil, http.StatusUnauthorized)
	copied.expect(a+"export", nil, http.StatusUnauthorized)
	first.stop()
	copied.expect(startConsole(first)+"releases", nil, http.StatusUnauthorized)
	sam.expect(a+"releases", nil, http.StatusOK)

	// A file that is cut short changes nothing. A whole one adds a caller, and removes a caller and a grant.
	metrics := "https://" + first.http + "/metrics"
	whole, err := os.ReadFile(guarded.path())
	must(t, err)
	cut, _, _ := strings.Cut(string(whole), "callers:")
	must(t, os.WriteFile(guarded.path(), []byte(cut), 0o600))
	monitor.await(metrics, http.StatusOK, "\nquotaledger_config_reload_failing 1")
	copied.expect(a+"releases", nil, http.StatusUnauthorized)
	bob, caller := newPerson(t, secrets.ClientTLS), access.Caller{Name: "bob", Role: access.Operator}
	bob.token, err = caller.NewToken()
	must(t, err)
	guarded.Access.Callers, guarded.Access.OIDC.Grants = []access.Caller{prometheus, caller}, guarded.Access.OIDC.Grants[:2]
	guarded.swap()
	for _, console := range []string{a, b} {
		bob.await(console+"releases", http.StatusOK, "")
		sam.expect(console+"releases", nil, http.StatusUnauthorized)
		portal.expect(console+"calls", nil, http.StatusUnauthorized)
		tom.expect(console+"calls", nil, http.StatusOK)
	}
	monitor.await(metrics, http.StatusOK, "\nquotaledger_config_reload_failing 0")
	must(t, syscall.Kill(roles.PID(), syscall.SIGHUP))
	eventually(t, "SIGHUP reloads", func() bool { return strings.Contains(roles.output(), "reloaded the config") })

	// A tenant is signed up with a key that only the sign-up's own config trusts.
	key, shop := release.NewKey(), &mountedConfig{Config: open.Config, t: t, dir: t.TempDir()}
	id := strings.TrimPrefix(key.String(), "key ")
	shop.Keys.Tenants, shop.Keys.Trusted = filepath.Join(shop.dir, "shop.key"), append(slices.Clone(open.Keys.Trusted), key.Trusted("shop", release.Tenants))
	must(t, key.Write(shop.Keys.Tenants))
	shop.swap()
	run(t, s.env, "tenant", "set", "initech", "--plan", "daily", "--config", shop.path()).expect(0)
	s.awaitRows("SELECT count() FROM set_aside", "(1)")
	roles.awaitMetrics("quotaledger_untrusted_keys 1")
	equal(t, "the reason", roles.check(t, &request{Tenant: "initech"}).GetReason(), "unknown_tenant")
	// status gives each store only five seconds.
	awaitStatus := func(config *mountedConfig, part, state, detail string) {
		t.Helper()
		eventually(t, "status says "+state+": "+detail, func() bool {
			got := run(t, s.env, "status", "--config", config.path())
			return regexp.MustCompile(part+` +`+state+` +`+detail).MatchString(got.stdout) && (state != "failing" || got.status == 1)
		})
	}
	awaitStatus(open, "keys", "failing", "this config does not trust the tenants key "+id)
	awaitStatus(shop, "keys", "failing", "the recorders do not trust the key "+id)
	s.run("set-aside", id, "--actor", "ann", "--reason", "not ours, for all we know").expect(0)
	awaitStatus(open, "keys", "warning", "set aside by ann: .*"+id)
	open.Keys.Trusted = shop.Keys.Trusted
	open.swap()
	eventually(t, "the enforcer knows the tenant", func() bool { return roles.check(t, &request{Tenant: "initech"}).GetAllowed() })
	s.awaitRows("SELECT plan FROM tenants WHERE tenant = 'initech'", "('daily')")
	s.awaitRows("SELECT count() FROM set_aside", "(0)")
	roles.awaitMetrics("quotaledger_untrusted_keys 0", "quotaledger_config_reloads_total 1", "quotaledger_history_incomplete 0")
	awaitStatus(open, "keys", "ok", "every key")
	if printed := run(t, s.env, "verify", "--wait", waitLimit.String(), "--config", open.path()).expect(0).stdout; strings.Contains(printed, "set aside") {
		t.Errorf("the record is still said to be set aside:\n%s", printed)
	}
}

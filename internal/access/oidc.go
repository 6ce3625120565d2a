package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	callbackPath = "/console/oidc/callback"

	attemptCookie = "quotaledger_sign_in"
	// attemptLife is how long a person may take at the provider.
	attemptLife  = 10 * time.Minute
	providerWait = 10 * time.Second
)

// OIDC names an OpenID Connect provider, and who of its people may use the console.
type OIDC struct {
	Issuer   string `yaml:"issuer,omitempty" env:"ISSUER"`
	ClientID string `yaml:"client_id,omitempty" env:"CLIENT_ID"`
	// ClientSecret is empty for a public client.
	ClientSecret string `yaml:"client_secret,omitempty" env:"CLIENT_SECRET"`
	// RedirectURL is the console's address as browsers see it, ending in /console/oidc/callback.
	RedirectURL string `yaml:"redirect_url,omitempty" env:"REDIRECT_URL"`
	// Scopes are asked for beside openid. They default to email and profile.
	Scopes []string `yaml:"scopes,omitempty" env:"SCOPES"`
	// NameClaim names a person in the record of changes. It defaults to email, and falls back on sub.
	NameClaim string `yaml:"name_claim,omitempty" env:"NAME_CLAIM"`
	// Grants give roles. The first that matches counts, and a person with none is refused.
	Grants []Grant `yaml:"grants,omitempty" envPrefix:"GRANTS"`
}

// Grant gives a role to each person whose ID token has Value as, or in, its Claim.
type Grant struct {
	Claim string `yaml:"claim" env:"CLAIM" json:"claim"`
	Value string `yaml:"value" env:"VALUE" json:"value"`
	Role  Role   `yaml:"role" env:"ROLE" json:"role"`
	// MovesMoney is the right to change what a tenant owes, which no role has by itself.
	MovesMoney bool `yaml:"moves_money,omitempty" env:"MOVES_MONEY" json:"moves_money,omitempty"`
	// Tenant is whose usage the Tenant role reads. TenantClaim takes that from the ID token instead.
	Tenant      string `yaml:"tenant,omitempty" env:"TENANT" json:"tenant,omitempty"`
	TenantClaim string `yaml:"tenant_claim,omitempty" env:"TENANT_CLAIM" json:"tenant_claim,omitempty"`
}

func (g Grant) validate() error {
	switch {
	case g.Claim == "" || g.Value == "":
		return errors.New("give a claim and its value, such as `claim: groups, value: support`")
	case !slices.Contains(people, g.Role):
		return fmt.Errorf("role %q is not one of %v", g.Role, people)
	case g.MovesMoney && !slices.Contains(writers, g.Role):
		return fmt.Errorf("moves_money is only for the roles %v", []Role{Support, Finance, Operator})
	case g.Tenant != "" && g.TenantClaim != "", (g.Role == Tenant) != (g.Tenant+g.TenantClaim != ""):
		return errors.New("the role tenant needs either tenant or tenant_claim, and no other role takes one")
	}
	return nil
}

func validateGrants(grants []Grant) error {
	if len(grants) == 0 {
		return errors.New("there are no grants, so nobody could sign in")
	}
	for i, grant := range grants {
		if err := grant.validate(); err != nil {
			return fmt.Errorf("grants[%d]: %w", i, err)
		}
	}
	return nil
}

// provider is first reached at a sign-in, so that its outage never keeps a process from starting.
type provider struct {
	OIDC
	found atomic.Pointer[oidc.Provider]
}

func newProvider(c OIDC) (*provider, error) {
	if reflect.ValueOf(c).IsZero() {
		return nil, nil
	}
	issuer, issuerErr := url.Parse(c.Issuer)
	redirect, redirectErr := url.Parse(c.RedirectURL)
	switch {
	case issuerErr != nil || !isPrivate(issuer):
		return nil, errors.New("issuer must be the provider's https:// URL")
	case c.ClientID == "":
		return nil, errors.New("client_id is empty")
	case redirectErr != nil || !isPrivate(redirect) || redirect.Path != callbackPath:
		return nil, errors.New("write redirect_url as https://HOST" + callbackPath)
	}
	if len(c.Scopes) == 0 {
		c.Scopes = []string{"email", "profile"}
	}
	if !slices.Contains(c.Scopes, oidc.ScopeOpenID) {
		c.Scopes = append([]string{oidc.ScopeOpenID}, c.Scopes...)
	}
	return &provider{OIDC: c}, nil
}

// isPrivate reports whether what is sent to a URL is encrypted or stays on the machine.
func isPrivate(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" && u.Host != "" || u.Scheme == "http" && (address.IsLoopback() || u.Hostname() == "localhost")
}

// reach returns the provider's endpoints, and a context whose calls to them are bounded.
func (p *provider) reach(ctx context.Context) (context.Context, *oauth2.Config, error) {
	if p == nil {
		return nil, nil, errors.New("the config names no OpenID Connect provider")
	}
	ctx = oidc.ClientContext(ctx, &http.Client{Timeout: providerWait})
	if p.found.Load() == nil {
		found, err := oidc.NewProvider(ctx, p.Issuer)
		if err != nil {
			return nil, nil, fmt.Errorf("cannot reach the provider %s: %w", p.Issuer, err)
		}
		p.found.Store(found)
	}
	return ctx, &oauth2.Config{
		ClientID: p.ClientID, ClientSecret: p.ClientSecret, RedirectURL: p.RedirectURL, Scopes: p.Scopes, Endpoint: p.found.Load().Endpoint(),
	}, nil
}

// attempt ties the provider's answer to the browser that asked for it.
type attempt struct {
	State    string `json:"state"`
	Nonce    string `json:"nonce"`
	Verifier string `json:"verifier"`
	Next     string `json:"next"`
}

// StartOIDC returns the provider's page to send the browser to. FinishOIDC gives next back.
func (g *Guard) StartOIDC(w http.ResponseWriter, r *http.Request, next string) (string, error) {
	_, client, err := g.provider.reach(r.Context())
	if err != nil {
		return "", err
	}
	a := attempt{State: rand.Text(), Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Next: next}
	return client.AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), setCookie(g, w, r, attemptCookie, a, attemptLife)
}

// FinishOIDC takes the provider's answer, and starts a session for the person if a grant matches.
func (g *Guard) FinishOIDC(w http.ResponseWriter, r *http.Request) (next string, err error) {
	answer := r.URL.Query()
	cookie, ok := readCookie[attempt](g, r, attemptCookie, time.Now())
	a := cookie.Value
	if !ok || answer.Get("state") != a.State {
		return "", g.refuseSignIn(r, unauthenticated, errors.New("this sign-in did not start in this browser, or took too long; try again"))
	}
	http.SetCookie(w, g.cookie(r, attemptCookie, "", -time.Second))
	if refusal := answer.Get("error"); refusal != "" {
		return a.Next, g.refuseSignIn(r, unauthenticated, fmt.Errorf("the provider refused: %.200s", cmp.Or(answer.Get("error_description"), refusal)))
	}
	person, err := g.provider.redeem(r.Context(), answer.Get("code"), a)
	var s session
	reason := unauthenticated
	if err == nil {
		reason = forbidden
		s, err = admitPerson(person, g.provider.NameClaim, g.lists.Load().grants)
	}
	if err != nil {
		// Refusals are logged only now and then, but this cause may be a fault in the oidc settings.
		g.log.Warn("a sign-in to the console failed", "cause", err)
		return a.Next, g.refuseSignIn(r, reason, err)
	}
	g.log.Info("signed in to the console", "name", s.Name, "sub", person.one("sub"), "role", s.Grant.Role)
	return a.Next, setCookie(g, w, r, sessionCookie, s, SessionLife)
}

func (p *provider) redeem(ctx context.Context, code string, a attempt) (claims, error) {
	ctx, client, err := p.reach(ctx)
	if err != nil {
		return nil, err
	}
	tokens, err := client.Exchange(ctx, code, oauth2.VerifierOption(a.Verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// Its body is left out, since it may repeat the client's secret.
		return nil, fmt.Errorf("the provider did not accept the code (%s); check oidc.client_id and oidc.client_secret", cmp.Or(refusal.ErrorCode, refusal.Response.Status))
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach the provider %s: %w", p.Issuer, err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := p.found.Load().Verifier(&oidc.Config{ClientID: p.ClientID}).Verify(ctx, raw)
	if err != nil {
		return nil, fmt.Errorf("the provider's ID token is not valid: %w", err)
	}
	if token.Nonce != a.Nonce {
		return nil, errors.New("the provider's ID token is for another sign-in")
	}
	var person claims
	return person, token.Claims(&person)
}

// admitPerson returns the session that the first matching grant gives.
func admitPerson(person claims, nameClaim string, grants []Grant) (session, error) {
	name, subject := person.name(cmp.Or(nameClaim, "email")), person.one("sub")
	if name == "" || subject == "" {
		return session{}, errors.New("the provider's ID token does not say who this is: it has no usable claim sub")
	}
	for _, grant := range grants {
		tenant := grant.Tenant
		if grant.TenantClaim != "" {
			tenant = person.one(grant.TenantClaim)
		}
		if slices.Contains(person.values(grant.Claim), grant.Value) && (grant.Role != Tenant || tenant != "") {
			if grant.MovesMoney {
				name = withPersonID(name, subject)
			}
			return session{Grant: grant, Name: name, Tenant: tenant}, nil
		}
	}
	return session{}, fmt.Errorf("%q has no role here; an operator can give one under oidc.grants", name)
}

// claims are an ID token's, whose names and types the provider chooses.
type claims map[string]any

// values returns the text of a claim, or of each of its elements.
func (c claims) values(name string) []string {
	// Many providers let anyone enter any email address, so only a verified one counts.
	if verified := c["email_verified"]; name == "email" && verified != true && verified != "true" {
		return nil
	}
	elements, isList := c[name].([]any)
	if !isList {
		elements = []any{c[name]}
	}
	var values []string
	for _, element := range elements {
		if text, ok := element.(string); ok {
			values = append(values, text)
		}
	}
	return values
}

// one returns a claim's text if it has exactly one.
func (c claims) one(name string) string {
	if values := c.values(name); len(values) == 1 {
		return values[0]
	}
	return ""
}

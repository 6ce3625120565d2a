// Package access decides who may use each route and RPC. Whatever has no rule is refused, and
// nothing listens off loopback without credentials unless the config says `auth: none`.
package access

import (
	"crypto/cipher"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"quotaledger/ledger/release"
)

// Guard applies one Config to a gRPC server and an HTTP server.
type Guard struct {
	// config is as it was at the start. Its callers and grants are read from lists.
	config Config
	lists  atomic.Pointer[lists]
	log    *slog.Logger
	// certificates is nil without TLS.
	certificates *certificates
	cookies      cipher.AEAD
	// provider is nil without OIDC.
	provider *provider
	signOuts signOuts

	refusals      *prometheus.CounterVec
	refusalLogged atomic.Pointer[time.Time]
}

// New checks the config and reads its certificates. No minted token counts until Reload names the trusted keys.
func New(config Config, log *slog.Logger) (*Guard, error) {
	g := &Guard{config: config, log: log, refusals: newRefusals()}
	g.signOuts.ended, g.signOuts.unrecorded = map[string]time.Time{}, map[string]time.Time{}
	var err error
	if g.cookies, err = newSeal(config.SessionKey); err != nil {
		return nil, err
	}
	if g.provider, err = newProvider(config.OIDC); err != nil {
		return nil, fmt.Errorf("oidc: %w", err)
	}
	if err := g.Reload(config, nil); err != nil {
		return nil, err
	}
	if config.TLS == (TLS{}) {
		return g, nil
	}
	g.certificates, err = newCertificates(config.TLS, log)
	return g, err
}

// Check returns why a server would refuse the config's callers or OIDC settings, or would not listen on one of the
// addresses for want of callers. It reads no certificate, since only the servers may have those files.
func Check(config Config, addresses ...string) (err error) {
	g := &Guard{config: config}
	if g.provider, err = newProvider(config.OIDC); err != nil {
		return fmt.Errorf("oidc: %w", err)
	}
	if err := g.Reload(config, nil); err != nil || !g.open() || config.Auth == "none" {
		return err
	}
	for _, address := range addresses {
		if _, err := g.permit(address); err != nil {
			return err
		}
	}
	return nil
}

// Listen listens on address, unless that would open the doors to the network by accident.
func (g *Guard) Listen(address string) (net.Listener, error) {
	resolved, err := g.permit(address)
	if err != nil {
		return nil, err
	}
	return net.ListenTCP("tcp", resolved)
}

// permit returns the address resolved, so that what was judged is what gets bound.
func (g *Guard) permit(address string) (*net.TCPAddr, error) {
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, err
	}
	switch {
	case resolved.IP.IsLoopback():
	case g.open() && g.config.Auth != "none":
		return nil, fmt.Errorf("%s is not a loopback address, and the config has no callers: add one (`quotaledger token` makes it), or say `auth: none` to serve anyone", address)
	case !g.open() && g.certificates == nil:
		g.log.Warn("tokens and cookies will cross the network in clear text; set tls, unless a proxy encrypts them", "address", address)
	}
	return resolved, nil
}

var errAnonymous = errors.New("send a known token that has not expired as `Authorization: Bearer TOKEN`, or a known client certificate")

// identify returns the caller, or nil. A token, right or wrong, outranks a certificate.
func (g *Guard) identify(token string, connection *tls.ConnectionState) *Caller {
	if isMinted(token) {
		return g.mintedCaller(token, time.Now())
	}
	if token != "" {
		return g.lists.Load().byToken[sha256.Sum256([]byte(token))]
	}
	if connection == nil || len(connection.VerifiedChains) == 0 {
		return nil
	}
	leaf := connection.VerifiedChains[0][0]
	names := make([]string, 0, 4)
	for _, uri := range leaf.URIs {
		names = append(names, uri.String())
	}
	for _, name := range append(append(names, leaf.DNSNames...), leaf.Subject.CommonName) {
		if caller := g.lists.Load().byCertificate[name]; caller != nil {
			return caller
		}
	}
	return nil
}

func isMinted(token string) bool { return strings.HasPrefix(token, release.TokenPrefix) }

// mintedCaller returns nil for a token that is forged or has expired.
func (g *Guard) mintedCaller(token string, now time.Time) *Caller {
	tenant, err := g.lists.Load().trusted.TenantOfToken(token, now)
	if err != nil {
		return nil
	}
	return &Caller{Name: tenant, Role: Tenant, Tenant: tenant}
}

// heedsMinted reports whether a server that asks for no credentials still holds a minted token to its tenant here,
// so that what is built against `dev` meets the refusals of production. Checks are spared the cost of looking.
func (r rule) heedsMinted() bool { return r.named || r.ownTenant || r.page }

func bearer(authorization string) string {
	scheme, token, _ := strings.Cut(authorization, " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// needs says which staff the rule admits.
func (r rule) needs() string {
	if r.orMovesMoney {
		return fmt.Sprintf("one of %v, or `moves_money: true`", r.roles)
	}
	return fmt.Sprintf("one of %v", r.roles)
}

// admit returns errAnonymous, another refusal, or nil. tenant is the one that the request names.
func (r rule) admit(caller *Caller, tenant string) error {
	switch {
	case r.public:
		return nil
	case caller == nil:
		return errAnonymous
	case r.movesMoney && !caller.MovesMoney:
		return caller.lacksMoney("this")
	case slices.Contains(r.roles, caller.Role), r.orMovesMoney && caller.MovesMoney:
		return nil
	case caller.Role != Tenant || !r.ownTenant:
		return fmt.Errorf("%q has the role %s, and this needs %s", caller.Name, caller.Role, r.needs())
	case tenant != caller.Tenant:
		return caller.otherTenant(tenant)
	}
	return nil
}

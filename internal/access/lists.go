package access

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"quotaledger/ledger/release"
)

// lists are the settings that can change while a server runs. They are replaced whole, and never changed.
type lists struct {
	// Looking up a digest takes a time that says nothing useful about any token.
	byToken       map[[sha256.Size]byte]*Caller
	byCertificate map[string]*Caller
	grants        []Grant
	// trusted are the keys whose minted tokens count.
	trusted release.Trust
	// open says that no credentials are asked for.
	open bool
}

// Reload puts the config's callers and OIDC grants in force, with the keys whose minted tokens count.
// After an error nothing has changed. It must not be called from two goroutines at once.
func (g *Guard) Reload(config Config, trusted release.Trust) error {
	next := &lists{
		byToken: map[[sha256.Size]byte]*Caller{}, byCertificate: map[string]*Caller{}, trusted: trusted,
		open: len(config.Callers) == 0 && g.provider == nil,
	}
	switch last := g.lists.Load(); {
	case config.Auth != "" && config.Auth != "none":
		return fmt.Errorf("auth: %q is not a choice; write `auth: none`, or leave it out and list callers", config.Auth)
	case config.Auth == "none" && (len(config.Callers) > 0 || config.OIDC.Issuer != ""):
		return errors.New("the config has both `auth: none` and callers or oidc; remove one")
	case config.TLS.ClientCA != "" && len(config.Callers) == 0:
		return errors.New("tls.client_ca admits nobody by itself; list each certificate and its role under callers")
	case next.open && last != nil && !last.open:
		return errors.New("the config lists no callers, which would open this server to anyone; list one, or restart if that is meant")
	case g.provider != nil && config.OIDC.Issuer != g.provider.Issuer:
		return errors.New("oidc.issuer has changed or is missing, and grants hold for one provider only; restart if that is meant")
	}
	for i := range config.Callers {
		if err := next.add(&config.Callers[i], g.config.TLS); err != nil {
			return fmt.Errorf("callers[%d] %q: %w", i, config.Callers[i].Name, err)
		}
	}
	if g.provider != nil {
		if err := validateGrants(config.OIDC.Grants); err != nil {
			return fmt.Errorf("oidc: %w", err)
		}
		next.grants = config.OIDC.Grants
	}
	g.lists.Store(next)
	return nil
}

// open reports whether no credentials are asked for.
func (g *Guard) open() bool { return g.lists.Load().open }

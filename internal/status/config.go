package status

import (
	"context"
	"fmt"
	"net"

	"quotaledger/internal/access"
)

// config finds what a server would refuse in the settings of access, which commands do not otherwise read.
func (l *look) config(context.Context) error {
	c := l.stores.Config
	listening := []string{c.HTTP}
	// Any other gRPC address may be that of a server elsewhere, with a config of its own.
	if host, _, err := net.SplitHostPort(c.GRPC); err == nil && (host == "" || net.ParseIP(host).IsUnspecified()) {
		listening = append(listening, c.GRPC)
	}
	if err := access.Check(c.Access, listening...); err != nil {
		return fmt.Errorf("no server will load this config: %w", err)
	}
	if c.Token != "" && c.Access.Auth == "" && len(c.Access.Callers) == 0 && c.Access.OIDC.Issuer == "" {
		l.add("config", Warning, "it has a token but no callers; if servers read it, those that have callers refuse to reload it, and one that starts asks for no token")
	}
	return nil
}

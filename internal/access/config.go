package access

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
)

// Config says who may call, and how connections are secured.
type Config struct {
	// Auth is "none" to serve anyone, even off loopback. Otherwise it is empty.
	Auth    string   `yaml:"auth,omitempty" env:"AUTH"`
	Callers []Caller `yaml:"callers,omitempty" envPrefix:"CALLERS"`
	// Hosts are the names, beside localhost, by which a server with no callers may be reached.
	Hosts []string `yaml:"hosts,omitempty" env:"HOSTS"`
	TLS   TLS      `yaml:"tls,omitempty" envPrefix:"TLS_"`
	// OIDC signs people in to the console.
	OIDC OIDC `yaml:"oidc,omitempty" envPrefix:"OIDC_"`
	// SessionKey seals the console's cookies. Without it each process makes its own, so a sign-in
	// lasts until that process stops and is known to no other.
	SessionKey string `yaml:"session_key,omitempty" env:"SESSION_KEY"`
}

// Caller is a program or a person, known by a token or by a client certificate.
type Caller struct {
	Name string `yaml:"name" env:"NAME"`
	Role Role   `yaml:"role" env:"ROLE"`
	// Tenant is whose usage the Tenant role reads.
	Tenant string `yaml:"tenant,omitempty" env:"TENANT"`
	// MovesMoney is the right to change what a tenant owes, which no role has by itself.
	MovesMoney bool `yaml:"moves_money,omitempty" env:"MOVES_MONEY"`
	// TokenSHA256 is a token's digest in hex, so that the config gives no token away.
	TokenSHA256 string `yaml:"token_sha256,omitempty" env:"TOKEN_SHA256"`
	// Certificate is a URI, DNS name or common name in a certificate that TLS.ClientCA signed.
	Certificate string `yaml:"certificate,omitempty" env:"CERTIFICATE"`
}

// NewToken gives the caller a new token, and returns it.
func (c *Caller) NewToken() (string, error) {
	token := "qlt_" + rand.Text()
	digest := sha256.Sum256([]byte(token))
	c.TokenSHA256 = hex.EncodeToString(digest[:])
	return token, c.validate()
}

func (c *Caller) validate() error {
	switch {
	case c.Name == "":
		return errors.New("a caller needs a name")
	case !slices.Contains(Roles, c.Role):
		return fmt.Errorf("role %q is not one of %v", c.Role, Roles)
	case (c.Role == Tenant) != (c.Tenant != ""):
		return errors.New("the role tenant needs a tenant, and no other role takes one")
	case c.MovesMoney && !slices.Contains(writers, c.Role):
		return fmt.Errorf("moves_money is only for the roles %v", writers)
	case (c.TokenSHA256 == "") == (c.Certificate == ""):
		return errors.New("give either token_sha256 or certificate")
	}
	return nil
}

func (l *lists) add(c *Caller, files TLS) error {
	if err := c.validate(); err != nil {
		return err
	}
	var earlier *Caller
	if c.Certificate != "" {
		if files.ClientCA == "" {
			return errors.New("a certificate needs tls.client_ca, the authority that signs it")
		}
		earlier, l.byCertificate[c.Certificate] = l.byCertificate[c.Certificate], c
	} else {
		// The value is never quoted: it may be the token itself, pasted in the wrong place.
		raw, err := hex.DecodeString(c.TokenSHA256)
		if err != nil || len(raw) != sha256.Size {
			return errors.New("token_sha256 is not 64 hex digits; `quotaledger token` prints a token and its digest")
		}
		digest := [sha256.Size]byte(raw)
		earlier, l.byToken[digest] = l.byToken[digest], c
	}
	if earlier != nil {
		return fmt.Errorf("it has the same credential as %q", earlier.Name)
	}
	return nil
}

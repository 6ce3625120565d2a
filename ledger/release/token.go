package release

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"quotaledger/policy"
)

// TokenPrefix starts a tenant's token. The rest is a JWT.
const TokenPrefix = "qlm_"

// tokenAudience tells a tenant's token from any other JWT. What a JWT signs is base64, and so can never
// be what message returns: no token's signature serves for a record, nor a record's for a token.
const tokenAudience = "quotaledger/1/tenant"

// MintToken returns a token that stands for a tenant until it expires. The key needs the role tenants.
func (k Key) MintToken(tenant string, expires time.Time) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: jose.JSONWebKey{Key: k.private, KeyID: k.id()}}, nil)
	if err != nil {
		return "", err
	}
	token, err := jwt.Signed(signer).Claims(jwt.Claims{Subject: tenant, Audience: jwt.Audience{tokenAudience}, Expiry: jwt.NewNumericDate(expires)}).Serialize()
	return TokenPrefix + token, err
}

// TenantOfToken returns whom a token stands for, unless it has expired by now or its key has been revoked.
func (t Trust) TenantOfToken(token string, now time.Time) (string, error) {
	parsed, err := jwt.ParseSigned(strings.TrimPrefix(token, TokenPrefix), []jose.SignatureAlgorithm{jose.EdDSA})
	if err != nil {
		return "", fmt.Errorf("the token is malformed: %w", err)
	}
	key, err := t.signer(parsed.Headers[0].KeyID, Tenants, policy.InstantOf(now))
	if err != nil {
		return "", err
	}
	var claims jwt.Claims
	switch err := parsed.Claims(key.Public, &claims); {
	case err != nil || claims.Subject == "" || !claims.Audience.Contains(tokenAudience):
		return "", errors.New("the token is not a tenant's, or was changed after signing")
	case !now.Before(claims.Expiry.Time()):
		return "", errors.New("the token has expired")
	}
	return claims.Subject, nil
}

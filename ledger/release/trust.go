package release

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Role is what a key may sign.
type Role string

// The roles. A key that signs tenant records may have no other.
const (
	Author   Role = "author"
	Approver Role = "approver"
	Tenants  Role = "tenants"
)

var roles = []Role{Author, Approver, Tenants}

const publicPrefix = "ed25519:"

// TrustedKey is a public key and what it may sign. As text it is one line:
//
//	NAME ROLE[+ROLE] ed25519:BASE64 [revoked=TIME]
type TrustedKey struct {
	// Name is the key's holder, who may have several.
	Name   string
	Roles  []Role
	Public ed25519.PublicKey
	// Revoked, unless 0, voids whatever the key signed that reached the log at or after it.
	Revoked policy.Instant
}

// MarshalText writes the key's line.
func (k TrustedKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// String returns the key's line.
func (k TrustedKey) String() string {
	names := make([]string, len(k.Roles))
	for i, role := range k.Roles {
		names[i] = string(role)
	}
	line := k.Name + " " + strings.Join(names, "+") + " " + publicPrefix + base64.RawURLEncoding.EncodeToString(k.Public)
	if k.Revoked != 0 {
		line += " revoked=" + k.Revoked.String()
	}
	return line
}

// UnmarshalText reads the key's line.
func (k *TrustedKey) UnmarshalText(text []byte) error {
	words := strings.Fields(string(text))
	if len(words) < 3 || len(words) > 4 || !strings.HasPrefix(words[2], publicPrefix) {
		return errors.New("write a trusted key as `NAME ROLE[+ROLE] ed25519:KEY [revoked=TIME]`, with no space in the name")
	}
	*k = TrustedKey{Name: words[0]}
	for role := range strings.SplitSeq(strings.ToLower(words[1]), "+") {
		if !slices.Contains(roles, Role(role)) {
			return fmt.Errorf("trusted key %s: unknown role %q: use author, approver or tenants", k.Name, role)
		}
		k.Roles = append(k.Roles, Role(role))
	}
	public, err := base64.RawURLEncoding.DecodeString(words[2][len(publicPrefix):])
	if k.Public = public; err != nil || len(public) != ed25519.PublicKeySize {
		return fmt.Errorf("trusted key %s: the key is cut short or mistyped: copy it from `quotaledger policy keygen`", k.Name)
	}
	if len(words) == 4 {
		at, ok := strings.CutPrefix(words[3], "revoked=")
		if !ok || k.Revoked.UnmarshalText([]byte(at)) != nil || k.Revoked <= 0 {
			return fmt.Errorf("trusted key %s: write a revocation as revoked=2026-03-01T12:00:00Z", k.Name)
		}
	}
	return Trust{*k}.Validate()
}

// Trust is the list of keys whose signatures count.
type Trust []TrustedKey

// Validate says why the list cannot be used, or returns nil.
func (t Trust) Validate() error {
	if len(t) == 0 {
		return errors.New("no key is trusted, so no release can be accepted: make keys with `quotaledger policy keygen`, and list them under keys.trusted in the config")
	}
	for i, key := range t {
		if len(key.Public) != ed25519.PublicKeySize {
			return fmt.Errorf("trusted key %s is not an ed25519 key", key.Name)
		}
		if slices.Contains(key.Roles, Tenants) && len(key.Roles) > 1 {
			return fmt.Errorf("trusted key %s signs tenant records, so it may have no other role", key.Name)
		}
		if slices.ContainsFunc(t[:i], func(other TrustedKey) bool { return other.Public.Equal(key.Public) }) {
			return fmt.Errorf("trusted key %s is listed twice: give each key one line", key.Name)
		}
	}
	return nil
}

// Signer returns who holds a key, if it could sign in a role at an instant.
func (t Trust) Signer(key Key, role Role, at policy.Instant) (Signer, error) {
	trusted, err := t.signer(key.id(), role, at)
	return Signer{Name: trusted.Name, KeyID: key.id()}, err
}

// signer returns the key with that id, if it could sign in a role at an instant.
func (t Trust) signer(id string, role Role, at policy.Instant) (TrustedKey, error) {
	i := slices.IndexFunc(t, func(key TrustedKey) bool { return keyID(key.Public) == id })
	var why string
	var revoked bool
	switch {
	// The recorder finds the records that wait for a key by these words, in the view set_aside.
	case i < 0:
		why = fmt.Sprintf("the %s key %.16q is not under keys.trusted", role, id)
	case !slices.Contains(t[i].Roles, role):
		why = fmt.Sprintf("the key of %s (%s) does not have the role %s", t[i].Name, id, role)
	case t[i].Revoked != 0 && at >= t[i].Revoked:
		why, revoked = fmt.Sprintf("the key of %s (%s) was revoked at %s", t[i].Name, id, t[i].Revoked), true
	default:
		return t[i], nil
	}
	if !isKeyID(id) {
		return TrustedKey{}, errors.New(why)
	}
	return TrustedKey{}, &keyError{keyUse: keyUse{id, role}, at: at, revoked: revoked, why: why}
}

var isKeyID = regexp.MustCompile(`^[0-9a-f]{16}$`).MatchString

// keyError refuses a signature that another list of trusted keys might accept.
type keyError struct {
	keyUse
	at      policy.Instant
	revoked bool
	why     string
}

func (e *keyError) Error() string { return e.why }

// verify returns who signed data.
func (t Trust) verify(signature *ledgerv1.Signature, role Role, data []byte, at policy.Instant) (Signer, error) {
	key, err := t.signer(signature.GetKeyId(), role, at)
	if err != nil {
		return Signer{}, err
	}
	if !ed25519.Verify(key.Public, message(role, data), signature.GetValue()) {
		return Signer{}, fmt.Errorf("the %s signature of %s does not match: something was changed after signing", role, key.Name)
	}
	return Signer{Name: key.Name, KeyID: signature.GetKeyId()}, nil
}

// Signer is who gave a signature.
type Signer struct{ Name, KeyID string }

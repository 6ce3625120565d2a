package policy

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"slices"
	"sync"
	_ "time/tzdata" // So that a machine without a zone database knows every tenant's calendar.
)

// hashBytes of a digest are kept: 128 bits, so that two values never share an account.
const hashBytes = 16

// ErrNoPrivateKey is Match's error for a private attribute in a History without a key.
// An unkeyed hash of a phone number would be no secret.
var ErrNoPrivateKey = errors.New("the policy has `private` attributes, but no hashing key is configured")

// PrivateKey hashes private attributes. Each hash starts with ID, so the log shows which hashes
// become unlinkable when a key is destroyed.
type PrivateKey struct {
	ID     string
	Secret []byte
}

// hasher is nil without a key.
type hasher struct {
	id   string
	macs sync.Pool
}

func newHasher(key PrivateKey) *hasher {
	if len(key.Secret) == 0 {
		return nil
	}
	secret := slices.Clone(key.Secret)
	return &hasher{id: key.ID, macs: sync.Pool{New: func() any { return hmac.New(sha256.New, secret) }}}
}

// hash returns ID:HEX. It covers the attribute's name, so that equal values of two attributes cannot be linked.
func (h *hasher) hash(name, value string) (string, error) {
	if h == nil {
		return "", ErrNoPrivateKey
	}
	mac := h.macs.Get().(hash.Hash)
	defer h.macs.Put(mac)
	mac.Reset()
	buffer := make([]byte, 0, 4*sha256.Size)
	mac.Write(append(append(append(buffer, name...), 0), value...))
	digest := mac.Sum(buffer)[:hashBytes]
	text := append(append(digest[hashBytes:], h.id...), ':')
	return string(hex.AppendEncode(text, digest)), nil
}

func pathDigest(path string) string {
	digest := sha256.Sum256([]byte(path))
	return hex.EncodeToString(digest[:hashBytes])
}

package ticket

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"strings"
	"sync"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	format = 1
	// maxLength is above any ticket whose check fitted in an entry.
	maxLength    = 512 << 10
	leastSecret  = 16
	longestKeyID = 64
)

var encoding = base64.RawURLEncoding.Strict()

// Key is a secret, and the id by which tickets name it.
type Key struct {
	ID     string
	Secret []byte
}

// Keyring signs with its first key and trusts them all. A ticket reads KEYID.BODY.SIGNATURE.
type Keyring struct{ keys []*signer }

// signer keeps the hashes that it has made for a key, since making one costs as much as a signature.
type signer struct {
	Key
	macs sync.Pool
}

// NewKeyring checks the keys.
func NewKeyring(keys []Key) (*Keyring, error) {
	if len(keys) == 0 {
		return nil, errors.New("there is no ticket key: give every enforcer the same secret")
	}
	ring := new(Keyring)
	for _, key := range keys {
		ring.keys = append(ring.keys, &signer{Key: key})
		if key.ID == "" || len(key.ID) > longestKeyID || strings.Contains(key.ID, ".") {
			return nil, fmt.Errorf("ticket key id %q must have 1 to %d characters and no dot", key.ID, longestKeyID)
		}
		if len(key.Secret) < leastSecret {
			return nil, fmt.Errorf("ticket key %q has %d bytes, and needs at least %d", key.ID, len(key.Secret), leastSecret)
		}
	}
	return ring, nil
}

// Sign returns the ticket as the caller carries it.
func (k *Keyring) Sign(t *ledgerv1.Ticket) string {
	t.Format = format
	body, _ := t.MarshalVT() // It has no way to fail.
	signed := k.keys[0].ID + "." + encoding.EncodeToString(body)
	return signed + "." + k.keys[0].sum("ticket", signed)
}

// Verify reads what Sign wrote. Its error completes the sentence "The ticket ...".
func (k *Keyring) Verify(text string) (*ledgerv1.Ticket, error) {
	if len(text) > maxLength {
		return nil, fmt.Errorf("is %d bytes long, and the most is %d", len(text), maxLength)
	}
	id, rest, _ := strings.Cut(text, ".")
	body, signature, whole := strings.Cut(rest, ".")
	if !whole || len(id) > longestKeyID {
		return nil, errors.New("is not one that a check gave out: pass it on whole and unchanged")
	}
	for _, key := range k.keys {
		if key.ID != id {
			continue
		}
		if !hmac.Equal([]byte(signature), []byte(key.sum("ticket", text[:len(id)+1+len(body)]))) {
			return nil, fmt.Errorf("has a wrong signature: it was altered, or key %q differs between enforcers", id)
		}
		return decode(body)
	}
	return nil, fmt.Errorf("is signed with key %q, which this enforcer does not have", id)
}

// Digest names text without revealing it. All enforcers with the same first key agree on it.
func (k *Keyring) Digest(text string) string { return k.keys[0].sum("digest", text) }

func decode(body string) (*ledgerv1.Ticket, error) {
	var t ledgerv1.Ticket
	data, err := encoding.DecodeString(body)
	if err == nil {
		err = t.UnmarshalVT(data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if t.GetFormat() > format {
		return nil, fmt.Errorf("has format %d: upgrade this enforcer to settle it", t.GetFormat())
	}
	return &t, nil
}

// sum takes the purpose in, so that a digest of a caller's text is never a signature.
func (k *signer) sum(purpose, text string) string {
	m, _ := k.macs.Get().(*mac)
	if m == nil {
		m = &mac{Hash: hmac.New(sha256.New, k.Secret)}
	}
	defer k.macs.Put(m)
	m.Reset()
	m.input = append(append(append(m.input[:0], purpose...), '\n'), text...)
	m.Write(m.input)
	return encoding.EncodeToString(m.Sum(m.input[:0])[:18])
}

type mac struct {
	hash.Hash
	input []byte
}

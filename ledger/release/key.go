package release

import (
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// Key is a private signing key.
type Key struct{ private ed25519.PrivateKey }

// NewKey returns a random key.
func NewKey() Key {
	_, private, _ := ed25519.GenerateKey(nil) // The system's randomness never fails.
	return Key{private: private}
}

// ReadKey reads an ed25519 key from a PEM file in PKCS #8, as Write and openssl make them.
func ReadKey(path string) (Key, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Key{}, fmt.Errorf("read the key: %w", err)
	}
	if block, _ := pem.Decode(normalize(text)); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if private, ok := parsed.(ed25519.PrivateKey); ok {
			return Key{private: private}, nil
		}
	}
	return Key{}, fmt.Errorf("%s is not an ed25519 private key in PEM: make one with `quotaledger policy keygen`", path)
}

// Write saves the key for its owner's eyes only. It never replaces a file.
func (k Key) Write(path string) error {
	der, err := x509.MarshalPKCS8PrivateKey(k.private)
	if err != nil {
		return fmt.Errorf("encode the key: %w", err)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("write the key: %w", err)
	}
	if err := errors.Join(pem.Encode(file, &pem.Block{Type: "PRIVATE KEY", Bytes: der}), file.Sync(), file.Close()); err != nil {
		return errors.Join(fmt.Errorf("write the key: %w", err), os.Remove(path))
	}
	return nil
}

// id returns the name that signatures know the key by.
func (k Key) id() string { return keyID(k.public()) }

// String leaves the secret out.
func (k Key) String() string { return "key " + k.id() }

// Trusted returns the key's line for a list of trusted keys.
func (k Key) Trusted(name string, roles ...Role) TrustedKey {
	return TrustedKey{Name: name, Roles: roles, Public: k.public()}
}

func (k Key) public() ed25519.PublicKey { return ed25519.PublicKey(k.private[ed25519.SeedSize:]) }

func (k Key) sign(role Role, data []byte) *ledgerv1.Signature {
	return &ledgerv1.Signature{KeyId: k.id(), Value: ed25519.Sign(k.private, message(role, data))}
}

// message puts the role before the data, so that a signature given for one purpose serves no other.
func message(role Role, data []byte) []byte {
	return append([]byte("quotaledger/1/"+role+"\x00"), data...)
}

func keyID(public ed25519.PublicKey) string {
	sum := sha256.Sum256(public)
	return hex.EncodeToString(sum[:8])
}

package config

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"strings"
)

const minSecretLength = 16

// Secret is a key with an id, written ID:SECRET. The id is stored with whatever the key made.
type Secret struct {
	ID    string
	Value string
}

// NewSecret returns a random key.
func NewSecret(id string) Secret { return Secret{ID: id, Value: rand.Text()} }

// UnmarshalText reads ID:SECRET.
func (s *Secret) UnmarshalText(text []byte) error {
	id, value, _ := strings.Cut(string(text), ":")
	if id == "" || len(value) < minSecretLength {
		return errors.New("write a key as ID:SECRET, with a secret of at least 16 characters")
	}
	*s = Secret{ID: id, Value: value}
	return nil
}

// MarshalText writes ID:SECRET.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.ID + ":" + s.Value), nil }

// String leaves the secret out.
func (s Secret) String() string { return s.ID + ":…" }

// LogValue leaves the secret out.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

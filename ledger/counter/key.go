package counter

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"quotaledger/ledger"
	"quotaledger/policy"
)

// Buckets is how many hash tags the tenants are spread over. It is part of the stored format.
const Buckets = 128

// keyFormat is in every key, so that a later format starts empty and unproven instead of misreading this one.
const keyFormat = "1"

// BucketOf returns the bucket that holds a tenant's keys. Shared limits are those of the tenant "".
func BucketOf(tenant string) int { return int(xxhash.Sum64String(tenant) % Buckets) }

// A key is PREFIX:FORMAT{BUCKET}NAME. Redis reads only the first pair of braces, so nothing in a
// name can move a key. The first letter of a name says what the key holds.
const (
	kindLetters   = "qbwfs"
	shadowLetters = "QBWFS"
	markerName    = "m"
	keyLetter     = "k"
	ticketLetter  = "t"
)

// keyspace holds the start of each bucket's keys.
type keyspace struct {
	root    string
	buckets [Buckets]string
	markers [Buckets]string
}

func newKeyspace(prefix string) *keyspace {
	k := &keyspace{root: prefix + ":" + keyFormat}
	for b := range Buckets {
		k.buckets[b] = fmt.Sprintf("%s{%02x}", k.root, b)
		k.markers[b] = k.buckets[b] + markerName
	}
	return k
}

// of returns the key of an account's counter. Lengths come before the tenant and the limit, and the subject is last,
// so no two accounts share a key.
func (k *keyspace) of(kind Kind, a *ledger.AccountWindow) string {
	var space [128]byte
	letters := kindLetters
	if a.Shadow {
		letters = shadowLetters
	}
	key := append(append(space[:0], k.buckets[BucketOf(a.Tenant)]...), letters[kind])
	key = appendText(appendText(key, a.Tenant), a.Limit)
	if kind == Quota {
		key = appendWindow(key, a.Window)
	}
	return string(append(key, a.Subject...))
}

// ofAccount returns a key that a quota's account has for all its windows. The letter says what it holds.
func (k *keyspace) ofAccount(letter string, a *ledger.Account) string {
	letters := kindLetters
	if a.Shadow {
		letters = shadowLetters
	}
	key := append([]byte(k.buckets[BucketOf(a.Tenant)]+letter), letters[Quota])
	return string(appendText(appendText(key, a.Tenant), a.Limit)) + a.Subject
}

func appendText(key []byte, text string) []byte {
	return append(append(strconv.AppendInt(key, int64(len(text)), 10), ':'), text...)
}

func appendWindow(key []byte, w policy.Window) []byte {
	return appendMicros(appendMicros(key, w.Start), w.End-w.Start)
}

const microsPerSecond = 1_000_000

// appendMicros writes whole seconds before a colon, which is shorter, and anything else before a semicolon.
func appendMicros(key []byte, i policy.Instant) []byte {
	if i%microsPerSecond == 0 {
		return append(strconv.AppendInt(key, int64(i/microsPerSecond), 36), ':')
	}
	return append(strconv.AppendInt(key, int64(i), 36), ';')
}

// quotaOf reads a quota counter's key, and reports false for any other.
func (k *keyspace) quotaOf(key string) (ledger.AccountWindow, bool) {
	a, ok := k.accountOf(key)
	return a.AccountWindow, ok && a.Kind == Quota
}

// accountOf reads a counter's key, and reports false for any other.
func (k *keyspace) accountOf(key string) (a Ref, ok bool) {
	start := len(k.buckets[0])
	if len(key) <= start {
		return a, false
	}
	letter := max(0, strings.IndexByte(kindLetters+shadowLetters, key[start]))
	a.Kind, a.Shadow = Kind(letter%len(kindLetters)), letter >= len(kindLetters) //nolint:gosec // It is below 5.
	a.Tenant, a.Subject = cutText(key[start+1:])
	a.Limit, a.Subject = cutText(a.Subject)
	if a.Kind == Quota {
		a.Window.Start, a.Subject = cutMicros(a.Subject)
		a.Window.End, a.Subject = cutMicros(a.Subject)
		a.Window.End += a.Window.Start
	}
	// The cuts above report no errors: a key that they misread does not encode back to itself.
	return a, k.of(a.Kind, &a.AccountWindow) == key
}

func cutText(s string) (text, rest string) {
	digits, rest, _ := strings.Cut(s, ":")
	n, err := strconv.Atoi(digits)
	if err != nil || n < 0 || n > len(rest) {
		return "", ""
	}
	return rest[:n], rest[n:]
}

func cutMicros(s string) (i policy.Instant, rest string) {
	end := strings.IndexAny(s, ":;")
	if end < 0 {
		return 0, ""
	}
	n, err := strconv.ParseInt(s[:end], 36, 64)
	if err != nil {
		return 0, ""
	}
	if s[end] == ':' {
		n *= microsPerSecond
	}
	return policy.Instant(n), s[end+1:]
}

// ofRepeat returns the Redis key that remembers a take's idempotency key. It covers the accounts too,
// because a repeat on another limit, or in the next window, has not been charged there yet.
func (k *keyspace) ofRepeat(bucket int, key string, accounts []string) string {
	text := appendText(nil, key)
	for _, account := range accounts {
		text = appendText(text, account)
	}
	digest := sha256.Sum256(text)
	return k.buckets[bucket] + keyLetter + base64.RawURLEncoding.EncodeToString(digest[:18])
}

func (k *keyspace) ofTicket(bucket int, ticket string) string {
	return k.buckets[bucket] + ticketLetter + ticket
}

func (t *Take) bucket() int {
	if len(t.Claims) == 0 {
		return 0
	}
	return BucketOf(t.Claims[0].Tenant)
}

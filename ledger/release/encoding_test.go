package release

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

func TestADeltaRebuildsAnyText(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := func() (b []byte) {
		for range random.IntN(30) {
			b = append(b, []string{"a", "b\n", "\n", "long line\n", "a\n"}[random.IntN(5)]...)
		}
		return b
	}
	for range 5000 {
		base, next := text(), text()
		delta, _ := diff(base, next).MarshalVT()
		if got, err := patch(base, delta); err != nil || !bytes.Equal(got, next) {
			t.Fatalf("from %q to %q gave %q, %v", base, next, got, err)
		}
	}
}

func TestADeltaOfScatteredChangesIsSmall(t *testing.T) {
	var base, next []byte
	for i := range 10_000 {
		entry := fmt.Sprintf("  tenant-%d:\n    plan: free\n", i)
		base = append(base, entry...)
		switch i % 2000 {
		case 1:
			next = fmt.Appendf(next, "  tenant-%d:\n    plan: pro\n", i)
		case 1000:
		default:
			next = append(next, entry...)
		}
	}
	if size := diff(base, next).SizeVT(); size > 500 {
		t.Errorf("ten changes take %d bytes", size)
	}
}

func TestEverySoOftenAReleaseIsASnapshot(t *testing.T) {
	for version, delta := range map[uint32]bool{snapshotEvery - 1: true, snapshotEvery: false} {
		var p ledgerv1.Publication
		if err := setBody(&p, version, document(1), document(2)); err != nil || (p.GetDelta() != nil) != delta {
			t.Errorf("version %d: %v, %v", version, &p, err)
		}
	}
}

func TestInterleavedAndRepeatedChunksComeApart(t *testing.T) {
	chunks := func(fill byte) [][]byte {
		records, _ := split(&ledgerv1.Publication{Proposal: bytes.Repeat([]byte{fill}, 2*chunkBytes)})
		return records
	}
	a, b, unfinished := chunks('a'), chunks('b'), chunks('c')
	var joiner assembler
	var got []byte
	for _, record := range [][]byte{unfinished[0], a[0], b[0], a[0], b[1], a[1], b[2], a[2], a[2]} {
		if whole, err := joiner.add(record); err != nil {
			t.Fatal(err)
		} else if whole != nil {
			got = append(got, whole[len(whole)-1])
		}
	}
	if string(got) != "ba" {
		t.Errorf("got %q", got)
	}
}

func TestATrustedKeyIsOneLine(t *testing.T) {
	key := NewKey().Trusted("alice", Author, Approver)
	key.Revoked = now()
	var read TrustedKey
	if err := read.UnmarshalText([]byte(key.String())); err != nil || !read.Public.Equal(key.Public) || read.Revoked != key.Revoked || !slices.Equal(read.Roles, key.Roles) {
		t.Errorf("%s read back as %s, %v", key, read, err)
	}
	line := NewKey().Trusted("alice", Author).String()
	for text, cause := range map[string]string{
		"alice " + line:                                 "no space in the name",
		line[:len(line)-4]:                              "cut short",
		line + " revoked=today":                         "revoked=2026",
		NewKey().Trusted("a", "admin").String():         "unknown role",
		NewKey().Trusted("a", Tenants, Author).String(): "no other role",
	} {
		wantError(t, read.UnmarshalText([]byte(text)), cause)
	}
	wantError(t, Trust{key, key}.Validate(), "listed twice")
	wantError(t, Trust{}.Validate(), "no key is trusted")
}

package journal

import (
	"bytes"
	"testing"

	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

// FuzzScanner puts any bytes between two frames. Both must still be found, and nothing else.
func FuzzScanner(f *testing.F) {
	frame := func(seq uint64, salt uint32) []byte {
		entry := &ledgerv1.Entry{Seq: seq, Tenant: "acme"}
		data := make([]byte, frameBytes+entry.SizeVT())
		if err := encodeFrame(data, salt, entry); err != nil {
			f.Fatal(err)
		}
		return data
	}
	s := newSegment("", 1)
	first, last := frame(1, s.salt), frame(2, s.salt)
	for _, damage := range [][]byte{nil, make([]byte, 40), last[:len(last)-1], frame(2, ^s.salt), bytes.Repeat([]byte{0xff}, 40)} {
		f.Add(damage)
	}
	f.Fuzz(func(t *testing.T, damage []byte) {
		data := bytes.Join([][]byte{first, damage, last, make([]byte, 32)}, nil)
		if bytes.Count(data, first)+bytes.Count(data, last) > 2 {
			return // The bytes made a whole frame again.
		}
		frames := scanner{data: data, segment: s}
		for _, want := range [][]byte{first[frameBytes:], last[frameBytes:], nil} {
			if _, got := frames.next(); !bytes.Equal(got, want) {
				t.Fatalf("got %x, want %x", got, want)
			}
		}
	})
}

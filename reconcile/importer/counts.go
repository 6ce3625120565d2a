package importer

import (
	"encoding/binary"
	"os"

	"quotaledger/internal/usagerow"
)

// nameCounts counts how often each name occurs in a file. It is a hash table on disk, at most half full.
type nameCounts struct {
	file  *os.File
	slots uint64
}

// A slot holds a name, the content that it first came with, and a count, which is 0 in a free slot.
const (
	contentOffset = len(usagerow.Digest{})
	countOffset   = 2 * len(usagerow.Digest{})
	slotBytes     = countOffset + 8
)

func newNameCounts(names int64) (*nameCounts, error) {
	file, err := scratchFile()
	if err != nil {
		return nil, err
	}
	slots := 2*names + 1
	return &nameCounts{file: file, slots: uint64(slots)}, file.Truncate(slots * int64(slotBytes))
}

func (c *nameCounts) close() {
	if c != nil {
		_ = c.file.Close()
	}
}

type slot [slotBytes]byte

func (s *slot) count() uint64 { return binary.BigEndian.Uint64(s[countOffset:]) }

// find returns the name's slot, or else the free one that it would take.
func (c *nameCounts) find(name usagerow.Digest) (offset int64, s slot, err error) {
	for i := binary.BigEndian.Uint64(name[:]) % c.slots; ; i = (i + 1) % c.slots {
		offset = int64(i) * int64(slotBytes)
		if _, err := c.file.ReadAt(s[:], offset); err != nil || s.count() == 0 || usagerow.Digest(s[:contentOffset]) == name {
			return offset, s, err
		}
	}
}

// add returns the name's place among its occurrences, from 1, and the content of the first.
func (c *nameCounts) add(name, content usagerow.Digest) (place uint64, first usagerow.Digest, err error) {
	offset, s, err := c.find(name)
	if err != nil {
		return 0, usagerow.Digest{}, err
	}
	if place = s.count() + 1; place == 1 {
		copy(s[:], name[:])
		copy(s[contentOffset:], content[:])
	}
	binary.BigEndian.PutUint64(s[countOffset:], place)
	_, err = c.file.WriteAt(s[:], offset)
	return place, usagerow.Digest(s[contentOffset:countOffset]), err
}

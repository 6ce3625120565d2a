package policy

import (
	"encoding/binary"
	"strings"
	"sync"
	"sync/atomic"
)

// maxPacked is how many records of controls a tenant may have and still be packed. Adding one, and a check that
// finds them uncached, go through them all.
const maxPacked = 64

// controlled is how a History holds one tenant's controls. With their indexes they take 1,400 bytes or more, so a
// tenant's overrides, budgets and resets are packed into about 60 bytes each, and unpacked when they are needed.
type controlled struct {
	name string
	// packed holds the records that changed anything, in order. A new one replaces the whole value. It is empty
	// once the tenant has a block or more than maxPacked records.
	packed string
	// unpacked is a cache while packed is set. Otherwise it holds the controls for good, and they are changed in place.
	unpacked atomic.Pointer[controls]
}

func (e *controlled) key() string { return e.name }

// controlsOf returns nil for a tenant that has none.
func (h *History) controlsOf(tenant string) *controls {
	e := h.controls.get(tenant)
	if e == nil {
		return nil
	}
	cs := e.unpacked.Load()
	if cs == nil {
		cs = h.unpack(e)
		h.unpacked.store(&e.unpacked, cs, 2+len(cs.list))
	}
	return cs
}

func (h *History) unpack(e *controlled) *controls {
	cs := &controls{byID: map[controlID]int{}, accounts: map[grantAccount]*accountControls{}}
	for u := (unpacker{h.words, e.packed}); u.rest != ""; {
		cs.add(u.control(e.name))
	}
	return cs
}

// storeControl reports whether the control changed anything.
func (h *History) storeControl(c Control) bool {
	e := h.controls.get(c.Tenant)
	if e == nil {
		e = &controlled{name: h.heldName(c.Tenant)}
	} else if e.packed == "" {
		return e.unpacked.Load().add(c)
	}
	count := 0
	for u := (unpacker{h.words, e.packed}); u.rest != ""; count++ {
		if old := u.control(e.name); old.Kind == c.Kind && old.ID == c.ID && (c.Ended == 0 || old.Ended != 0) {
			return false
		}
	}
	next := &controlled{name: e.name}
	if count < maxPacked && c.Kind != Block && len(c.Match)+len(c.Hashed) == 0 {
		var room [256]byte
		next.packed = e.packed + string(h.words.appendControl(room[:0], &c))
	} else {
		cs := h.unpack(e)
		cs.add(c)
		next.unpacked.Store(cs)
	}
	h.controls.put(next)
	return true
}

// maxWords bounds a dictionary. Further texts are packed whole.
const maxWords = 1 << 14

// dictionary numbers the texts that many controls have in common. A History shares it with its clones.
type dictionary struct {
	mu      sync.Mutex
	numbers map[string]int
	// words is only ever appended to.
	words atomic.Pointer[[]string]
}

// appendControl packs all but the control's Tenant, Match, Hashed and Replaced. The form is never stored.
func (d *dictionary) appendControl(to []byte, c *Control) []byte {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, word := range [...]string{string(c.Kind), c.Limit, c.Counts, c.Currency, c.Actor, c.EndedBy} {
		to = d.appendWord(to, word)
	}
	for _, text := range [...]string{c.ID, c.Subject, c.Reason, c.EndReason} {
		to = appendText(to, text)
	}
	for _, number := range [...]int64{c.Units, int64(c.At), int64(Forever - c.Expires), int64(c.Ended)} {
		to = binary.AppendUvarint(to, uint64(number))
	}
	return to
}

// appendText writes twice the length, and the text. An odd number in that place is a word's.
func appendText(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(2*len(text))), text...)
}

func (d *dictionary) appendWord(to []byte, word string) []byte {
	number, known := d.numbers[word]
	if !known {
		if number = len(d.numbers); number == maxWords {
			return appendText(to, word)
		}
		word = strings.Clone(word)
		d.numbers[word] = number
		d.words.Store(new(append(*d.words.Load(), word)))
	}
	return binary.AppendUvarint(to, uint64(2*number+1))
}

func newDictionary() *dictionary {
	d := &dictionary{numbers: map[string]int{}}
	d.words.Store(new([]string))
	return d
}

// unpacker reads what appendControl wrote.
type unpacker struct {
	dictionary *dictionary
	rest       string
}

func (u *unpacker) control(tenant string) Control {
	return Control{
		Tenant: tenant, Kind: ControlKind(u.text()), Limit: u.text(), Counts: u.text(), Currency: u.text(), Actor: u.text(), EndedBy: u.text(),
		ID: u.text(), Subject: u.text(), Reason: u.text(), EndReason: u.text(),
		Units: u.number(), At: Instant(u.number()), Expires: Forever - Instant(u.number()), Ended: Instant(u.number()),
	}
}

func (u *unpacker) number() int64 {
	number, size := binary.Uvarint([]byte(u.rest[:min(len(u.rest), binary.MaxVarintLen64)]))
	u.rest = u.rest[size:]
	return int64(number)
}

func (u *unpacker) text() (text string) {
	n := u.number()
	if n%2 == 1 {
		return (*u.dictionary.words.Load())[n/2]
	}
	text, u.rest = u.rest[:n/2], u.rest[n/2:]
	return text
}

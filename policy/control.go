package policy

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
)

// ControlKind is what a control does.
type ControlKind string

// The kinds of control.
const (
	// Override gives a limit another number.
	Override ControlKind = "override"
	// Block denies the checks that match it.
	Block ControlKind = "block"
	// Reset empties a rate or slots, or gives a quota its room back.
	Reset ControlKind = "reset"
	// Budget is a tenant's own cap on a quota. It stands beside an override, and the lower of the two counts.
	Budget ControlKind = "budget"
)

// Control changes what enforcers admit, with no release. It is named by its Tenant, Kind and ID.
type Control struct {
	Kind ControlKind
	// Tenant is empty only in a block for every tenant.
	Tenant, ID string

	// Limit and Subject are the account of any control but a block. An override or a budget with no Subject is for all of the limit's accounts.
	Limit, Subject string
	// Counts says what the limit counted when the control was made. The control does nothing while the limit counts something else.
	Counts string
	// Units is an override's or a budget's value, or all the room that a reset and those before it have given a quota's window.
	Units int64
	// Currency is set if Units is money.
	Currency string

	// Match is what a check must have, all of it, for a block to deny it.
	Match []Attribute
	// Hashed names the keys of Match whose values are the hashes of a private attribute.
	Hashed []string

	// At is when the control was signed, and starts.
	At Instant
	// Expires is the first instant that the control does not cover, or Forever. That of a quota's reset is its window's end.
	Expires       Instant
	Actor, Reason string

	// Ended is when a later record ended the control, or 0.
	Ended              Instant
	EndedBy, EndReason string
	// Replaced is when a later override, or budget, for the same limit and subject took this one's place, or 0. The history sets it.
	Replaced Instant
}

// Until returns the first instant at which the control is no longer in force, or Forever.
func (c Control) Until() Instant {
	return min(c.Expires, cmp.Or(c.Ended, Forever), cmp.Or(c.Replaced, Forever))
}

// InForce reports whether the control has started by an instant, and has not expired, ended or been replaced.
func (c Control) InForce(at Instant) bool { return c.At <= at && at < c.Until() }

// Validate returns a *FieldError for a control that no history can hold.
func (c Control) Validate() error {
	switch {
	case c.Kind != Override && c.Kind != Block && c.Kind != Reset && c.Kind != Budget:
		return &FieldError{"kind", fmt.Sprintf("is %q, and must be override, block, reset or budget", c.Kind)}
	case c.ID == "":
		return &FieldError{"id", "is empty"}
	case c.Kind != Block && c.Tenant == "":
		return &FieldError{"tenant", "is empty"}
	case c.Kind != Block && c.Limit == "":
		return &FieldError{"limit", "is empty"}
	case c.Kind == Block && c.Tenant == "" && len(c.Match) == 0:
		return &FieldError{"match", "is empty, and with no tenant either the block would deny every check"}
	case c.Ended < 0 || c.Ended >= Forever:
		return &FieldError{"ended_at", fmt.Sprintf("is %s, and must be from 1970 to 2199", c.Ended)}
	case c.Units < 0 || c.Units > UnboundedMoney:
		return &FieldError{"value", fmt.Sprintf("is %d units, and must be from 0 to %d", c.Units, UnboundedMoney)}
	case c.At <= 0 || c.At >= Forever:
		return &FieldError{"at", fmt.Sprintf("is %s, and must be from 1970 to 2199", c.At)}
	case c.Expires <= c.At || c.Expires > Forever:
		return &FieldError{"expires_at", fmt.Sprintf("is %s, and must be after the start, %s, and before 2200", c.Expires, c.At)}
	}
	return cmp.Or(ValidateField("tenant", c.Tenant), ValidateField("id", c.ID), ValidateField("limit", c.Limit))
}

// controls are one tenant's. They are kept apart from its records, so that a new one leaves its timeline and its view alone.
type controls struct {
	mu sync.RWMutex
	// list is in the order in which they were made. The other fields hold places in it.
	list []Control
	byID map[controlID]int
	// accounts has the overrides, budgets and resets of each limit and subject.
	accounts map[grantAccount]*accountControls
	blocks   blockIndex
}

type controlID struct {
	kind ControlKind
	id   string
}

// accountControls are in the order in which they were made.
type accountControls struct {
	overrides, budgets, resets []int
	resized                    resizedLimit
}

// AddControl adds a control. Of a tenant's controls with one kind and id the first counts, and a later one changes
// nothing unless it has Ended, which ends the first if nothing has yet.
func (h *History) AddControl(c Control) error {
	if err := c.Validate(); err != nil {
		return err
	}
	h.adding.Lock()
	defer h.adding.Unlock()
	h.addControl(c)
	return nil
}

func (h *History) addControl(c Control) {
	c.Tenant, c.Limit, c.Replaced = Normalize(c.Tenant), Normalize(c.Limit), 0
	if h.storeControl(c) {
		h.controlled.Add(1)
		h.changes.note(c.Tenant)
	}
}

// add reports whether the control changed anything.
func (cs *controls) add(c Control) bool {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	switch i, known := cs.byID[controlID{c.Kind, c.ID}]; {
	case !known:
		cs.append(c)
	case c.Ended != 0 && cs.list[i].Ended == 0:
		first := &cs.list[i]
		first.Ended, first.EndedBy, first.EndReason = c.Ended, c.EndedBy, c.EndReason
		if first.Kind == Block {
			cs.blocks.root.remove(blockKeys(first), first.ID)
		}
	default:
		return false
	}
	return true
}

func (cs *controls) append(c Control) {
	i := len(cs.list)
	cs.list, cs.byID[controlID{c.Kind, c.ID}] = append(cs.list, c), i
	if c.Kind == Block {
		if c.Ended == 0 {
			cs.blocks.add(&c)
		}
		return
	}
	key := grantAccount{c.Limit, c.Subject}
	a := cs.accounts[key]
	if a == nil {
		a = &accountControls{}
		cs.accounts[key] = a
	}
	if c.Kind == Reset {
		a.resets = append(a.resets, i)
		return
	}
	ofKind := &a.overrides
	if c.Kind == Budget {
		ofKind = &a.budgets
	}
	// The later in the log wins even if its signer's clock was behind.
	for _, earlier := range slices.Backward(*ofKind) {
		o := &cs.list[earlier]
		if o.Until() > c.At {
			o.Replaced = c.At
		}
		if o.At <= c.At {
			break
		}
	}
	*ofKind = append(*ofKind, i)
}

// Control returns a tenant's control of that kind and id, and whether there is one.
func (h *History) Control(tenant string, kind ControlKind, id string) (Control, bool) {
	cs := h.controlsOf(Normalize(tenant))
	if cs == nil {
		return Control{}, false
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	i, found := cs.byID[controlID{kind, id}]
	if !found {
		return Control{}, false
	}
	return cs.list[i], true
}

// Controls returns a copy of a tenant's controls of every kind, past ones too, in the order in which they were made.
// For the tenant "" it returns the blocks for every tenant.
func (h *History) Controls(tenant string) []Control {
	cs := h.controlsOf(Normalize(tenant))
	if cs == nil {
		return nil
	}
	cs.mu.RLock()
	defer cs.mu.RUnlock()
	return slices.Clone(cs.list)
}

// Controlled returns every tenant that has a control, sorted. It includes "" if there is a block for every tenant.
func (h *History) Controlled() []string {
	var names []string
	for e := range h.controls.all {
		names = append(names, e.name)
	}
	slices.Sort(names)
	return names
}

// copyControls adds the controls of another history that this one lacks, and ends those that have ended there.
// The two must share their dictionary.
func (h *History) copyControls(from *History) {
	for e := range from.controls.all {
		switch own := h.controls.get(e.name); {
		case e.packed != "" && own == nil:
			h.controls.put(&controlled{name: e.name, packed: e.packed})
			h.controlled.Add(1)
		case e.packed == "" || own.packed != e.packed:
			for _, c := range from.Controls(e.name) {
				h.addControl(c)
			}
		}
	}
}

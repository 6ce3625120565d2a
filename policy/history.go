package policy

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unique"
)

// Release is one numbered version of the policy.
type Release struct {
	Version   uint32
	Effective Instant
	Policy    *Policy
}

// History is the releases and tenant records known so far. Its answers depend on what it holds,
// and not on how releases and records were interleaved. Reads take no lock, except on a tenant's controls
// and to cache what they have worked out.
type History struct {
	hasher   *hasher
	releases atomic.Pointer[releases]
	// tenants has each name with a record. All other names share unknown, so
	// made-up tenants cost nothing.
	tenants byName[tenant, *tenant]
	// unknown stands for every tenant without a record, until a canary divides them into
	// releases.unknownGroups.
	unknown tenant
	// shared stands for the owner of the shared limits. It has no records.
	shared tenant
	// recent is the timeline that was last worked out.
	recent atomic.Pointer[recentTimeline]
	// views bounds the views that tenants have cached.
	views cacheBound[view]
	// controls has each tenant with any, and controlled counts those that were added or ended.
	controls   byName[controlled, *controlled]
	controlled atomic.Uint64
	// words is what packed controls refer to, and unpacked bounds their cached copies.
	words    *dictionary
	unpacked cacheBound[controls]

	// adding is held by whatever adds a release or a record, and guards shapes.
	adding sync.Mutex
	// shapes holds the first quota seen under each name. A later one with another meter, `per` or
	// window makes that name reshaped.
	shapes map[string]*Limit
	// added counts the tenant records and the grants.
	added   atomic.Uint64
	changes changeLog
	// granted says that some tenant has a lasting grant, and rolls that some release has a quota with `rollover`.
	granted, rolls atomic.Bool
}

// releases is an immutable snapshot of all releases. Each new release replaces it whole, so a reader
// sees a release and the tenant records that it implies at the same moment.
type releases struct {
	// list holds the live releases, by rising version.
	list []*Release
	// starts says when each of list comes into force, and is sorted. If a higher version takes effect
	// sooner than a lower one, both get the higher one's start, so the lower one is never in force.
	starts []Instant
	// reshaped names the quotas that have been defined with more than one meter, `per` or window.
	reshaped map[string]bool
	// corrections are those for every tenant, in the order in which they were made.
	corrections []PriceCorrection

	// trials holds every shadow and canary, oldest first. None of them is in list.
	trials []trial
	// running is the last of trials until a release follows it, and otherwise nil.
	running *trial
	// shares holds the distinct shares of all canaries so far, sorted.
	shares []uint32
	// unknownGroups has one stand-in for each group into which those shares divide the tenants without
	// a record, so that a group can share one cached view. It is empty without shares, and otherwise
	// one longer.
	unknownGroups []tenant
}

// tenant holds one tenant's records. They never change: a new record replaces the whole value, and so
// drops the cached view.
type tenant struct {
	name    string
	records []record
	// rare is nil for most tenants.
	rare *rareRecords
	// signed is the latest time at which one of those is known to have been signed.
	signed Instant
	// view is the latest answer of History.viewOf.
	view atomic.Pointer[view]
}

// rareRecords are each in the order in which they were made.
type rareRecords struct {
	corrections []PriceCorrection
	grants      []Grant
}

func (t *tenant) key() string { return t.name }

func (t *tenant) corrections() []PriceCorrection {
	if t.rare == nil {
		return nil
	}
	return t.rare.corrections
}

func (t *tenant) grants() []Grant {
	if t.rare == nil {
		return nil
	}
	return t.rare.grants
}

// copied returns the tenant without its cached view.
func (t *tenant) copied() *tenant {
	return &tenant{name: t.name, records: t.records, rare: t.rare, signed: t.signed}
}

// changing returns a copy of a tenant, or a new one, to be changed and put in its place.
func (h *History) changing(name string) *tenant {
	if t := h.tenants.get(name); t != nil {
		return t.copied()
	}
	return &tenant{name: strings.Clone(name)}
}

// heldName returns a copy of a name to keep: the one that the tenant's records have, if it has any.
func (h *History) heldName(name string) string {
	if t := h.tenants.get(name); t != nil {
		return t.name
	}
	return strings.Clone(name)
}

// record is a TenantRecord in 48 bytes, since most tenants' records say the same.
type record struct {
	at, calendarFrom Instant
	change           unique.Handle[listing]
	release, repeat  uint32
	id               string
}

func compact(r TenantRecord) record {
	return record{r.At, r.CalendarFrom, unique.Make(r.listing()), r.Release, r.Repeat, r.ID}
}

func (r record) expand(tenant string) TenantRecord {
	whole := r.change.Value().record(tenant, r.at, r.release)
	whole.CalendarFrom, whole.Repeat, whole.ID = r.calendarFrom, r.repeat, r.id
	return whole
}

// NewHistory returns an empty history. Only Match needs the key, and only for a policy with `private`.
func NewHistory(key PrivateKey) *History {
	h := &History{hasher: newHasher(key), words: newDictionary(), shapes: map[string]*Limit{}}
	h.releases.Store(&releases{})
	return h
}

// AddRelease adds a release with a higher version, and the tenant records that it implies.
func (h *History) AddRelease(r Release) error {
	return h.AddReleaseKeepingCalendars(r, func(string) bool { return false })
}

// AddReleaseKeepingCalendars is AddRelease, except that a tenant which may have usage under a default plan
// keeps its calendar until a period's end, even if the release is the first to name it.
func (h *History) AddReleaseKeepingCalendars(r Release, mayHaveUsage func(tenant string) bool) error {
	h.adding.Lock()
	defer h.adding.Unlock()
	if r.Policy == nil || r.Version == 0 {
		return errors.New("a release needs a policy and a version above 0")
	}
	old := h.releases.Load()
	if err := old.checkNewer(r.Version); err != nil {
		return err
	}
	next := old.with(&r)
	next.trials, next.shares, next.unknownGroups = old.trialsUntil(r.Effective), old.shares, old.unknownGroups
	var previous *Policy
	if latest := old.latest(); latest != nil {
		// The previous release's `tenants` section is dropped to save memory: its tenant records hold
		// the same facts.
		previous = latest.Policy
		lean := *previous
		lean.listed = nil
		next.list[len(old.list)-1] = &Release{latest.Version, latest.Effective, &lean}
	}
	next.reshaped = h.noteShapes(r.Policy, old.reshaped)
	hadDefaultPlan := h.HadDefaultPlan()
	for _, implied := range ImpliedRecords(previous, r) {
		if hadDefaultPlan && mayHaveUsage(implied.Tenant) {
			// Any instant before the release will do, and a later release can bring this one's start forward.
			implied.CalendarFrom = 1
		}
		h.add(implied, 0)
	}
	h.releases.Store(next)
	return nil
}

func (rs *releases) with(r *Release) *releases {
	next := &releases{list: append(slices.Clone(rs.list), r), starts: append(slices.Clone(rs.starts), r.Effective), corrections: rs.corrections}
	for i := range next.starts {
		next.starts[i] = min(next.starts[i], r.Effective)
	}
	next.starts[0] = beginning
	return next
}

func (h *History) noteShapes(p *Policy, before map[string]bool) map[string]bool {
	reshaped := map[string]bool{}
	maps.Copy(reshaped, before)
	for _, l := range p.quotas {
		if l.rollsOver() {
			h.rolls.Store(true)
		}
		if first := h.shapes[l.Name]; first == nil {
			h.shapes[l.Name] = l
		} else if !first.sameShape(l) {
			reshaped[l.Name], reshaped[l.Name+shareSuffix] = true, true
		}
	}
	return reshaped
}

// AddRecord adds a tenant record, of any date. A repeat changes nothing. Neither does a record whose ID
// the tenant has already, or one with a Release, which AddRelease derives itself.
func (h *History) AddRecord(r TenantRecord) error { return h.AddSignedRecord(r, 0) }

// AddSignedRecord is AddRecord for a record whose time of signing is known.
func (h *History) AddSignedRecord(r TenantRecord, signed Instant) error {
	if err := r.Validate(); err != nil || r.Release != 0 {
		return err
	}
	h.adding.Lock()
	defer h.adding.Unlock()
	h.add(r, signed)
	return nil
}

// LastSigned returns the latest known time at which one of a tenant's records, grants or price corrections was signed, or 0.
func (h *History) LastSigned(tenant string) Instant { return h.tenant(Normalize(tenant)).signed }

func (h *History) add(r TenantRecord, signed Instant) {
	added, next := compact(r), h.changing(Normalize(r.Tenant))
	if !slices.ContainsFunc(next.records, func(old record) bool { return old == added || r.ID != "" && old.id == r.ID }) {
		next.records, next.signed = append(slices.Clip(next.records), added), max(next.signed, signed)
		h.tenants.put(next)
		h.added.Add(1)
		h.changes.note(next.name)
	}
}

func (h *History) tenant(name string) *tenant {
	if t := h.tenants.get(name); t != nil {
		return t
	}
	return &h.unknown
}

// At returns the live release in force: the highest version whose effective time has come. The first
// also governs all earlier time. It is nil without any.
func (h *History) At(at Instant) *Release {
	rs := h.releases.Load()
	for i, start := range slices.Backward(rs.starts) {
		if start <= at {
			return rs.list[i]
		}
	}
	return nil
}

// Latest returns the live release with the highest version, or nil.
func (h *History) Latest() *Release { return h.releases.Load().latest() }

func (rs *releases) latest() *Release {
	if len(rs.list) == 0 {
		return nil
	}
	return rs.list[len(rs.list)-1]
}

// Release returns the release of that version, live or a trial, or nil.
func (h *History) Release(version uint32) *Release {
	rs := h.releases.Load()
	if i, found := rs.index(version); found {
		return rs.list[i]
	}
	for i := range rs.trials {
		if r := rs.trials[i].release; r.Version == version {
			return r
		}
	}
	return nil
}

func (rs *releases) index(version uint32) (int, bool) {
	return slices.BinarySearchFunc(rs.list, version, func(r *Release, v uint32) int { return cmp.Compare(r.Version, v) })
}

// Tenant returns the tenant's records up to an instant merged into one, and whether there are any.
// Its time zone and billing day are the latest set, which may still wait for the month's end.
// Its discount is the one in force, whatever the plan allows.
func (h *History) Tenant(name string, at Instant) (TenantRecord, bool) {
	name = Normalize(name)
	var s tenantState
	var last Instant
	var found bool
	for _, r := range h.releases.Load().dated(h.tenant(name).records) {
		if r.from <= at {
			s.apply(r.record)
			last, found = r.at, true
		}
	}
	s.Timezone, s.BillingDay, s.Status = cmp.Or(s.Timezone, "UTC"), max(1, s.BillingDay), cmp.Or(s.Status, Active)
	s.Discount = s.Discount.at(at)
	return s.record(name, last, 0), found
}

// Records returns a tenant's records in the order in which they apply.
func (h *History) Records(name string) []TenantRecord {
	name = Normalize(name)
	var records []TenantRecord
	for _, r := range h.releases.Load().dated(h.tenant(name).records) {
		records = append(records, r.expand(name))
	}
	return records
}

// Tenants returns every tenant that has a record, sorted.
func (h *History) Tenants() []string {
	return h.tenantsWith(func(t *tenant) bool { return len(t.records) > 0 })
}

func (h *History) tenantsWith(has func(*tenant) bool) []string {
	var names []string
	for t := range h.tenants.all {
		if has(t) {
			names = append(names, t.name)
		}
	}
	slices.Sort(names)
	return names
}

// FirstRecord returns the date of the tenant's earliest record that is more than a discount, and whether it has any.
func (h *History) FirstRecord(name string) (Instant, bool) {
	records := slices.DeleteFunc(h.Records(name), func(r TenantRecord) bool { return r.listing().onlyDiscounts() })
	if len(records) == 0 {
		return 0, false
	}
	return slices.MinFunc(records, func(a, b TenantRecord) int { return cmp.Compare(a.At, b.At) }).At, true
}

package policy

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
	"golang.org/x/text/unicode/norm"

	"quotaledger/policy/internal/yamldoc"
)

const (
	// MaxBytes is the size of the largest policy.
	MaxBytes = yamldoc.MaxBytes
	// format is the newest `format` that this build reads.
	format = 1
)

// The keys of each mapping. A test holds the JSON Schema to them.
var (
	policyKeys = []string{
		"format", "endpoints", "plans", "tenants", "default_plan", "shared", "private", "keep", "meters", "unmatched", "regions",
	}
	tenantKeys = []string{"plan", "timezone", "billing_day", "status", "home", "limits"}
	regionKeys = []string{"weight"}
)

// Normalize returns text in Unicode's composed form, in which a policy holds every name.
func Normalize(text string) string { return norm.NFC.String(text) }

// compiler holds what is needed only while a document becomes a Policy.
type compiler struct {
	*Policy
	// reads collects the attributes that limits and meters read.
	reads map[string]bool
	// An inherited match or price is compiled once, however many plans and tenants inherit it.
	matches map[*yaml.Node][]condition
	prices  map[writtenPrice]*Price
	// names holds every limit's name.
	names map[string]bool
	// replaced holds each name written under a `replaces`. They are checked once all limits are read.
	replaced []yamldoc.Node
	order    int
	// repeating is set while keys are read again, over a later form of the plan that they extend.
	repeating bool
	// candidates are the plans that planFor tries, in order.
	candidates []string
	// doubtful becomes the policy's. A compiler that runs after parsing must not write to the policy.
	doubtful []Finding
}

func newCompiler(p *Policy) *compiler {
	return &compiler{
		Policy: p, reads: map[string]bool{}, names: map[string]bool{},
		matches: map[*yaml.Node][]condition{}, prices: map[writtenPrice]*Price{},
	}
}

// Parse checks and compiles a policy. Its error has a line for each fault, which starts with
// name, the line and the column. Time and memory are in proportion to the text's length, but that
// own limits without a `plan` may be tried against each plan.
func Parse(name string, text []byte) (*Policy, error) {
	root, err := yamldoc.Read(name, text)
	if err != nil {
		return nil, err
	}
	c := newCompiler(&Policy{
		plans: map[string]*Plan{}, listed: map[string]listing{}, own: map[string]*ownLimits{},
		endpoints: map[string]*endpoint{}, routes: &routeNode{}, meters: map[string]*derivedMeter{}, kept: map[string]bool{},
		replaceable: map[string]bool{}, privateAt: map[string]yamldoc.Position{}, file: name,
	})
	if !root.IsNull() {
		c.document(root)
	}
	if root.Err() == nil && len(c.plans) == 0 && len(c.shared.all()) == 0 {
		root.Failf("the policy is empty: it needs a plan under `plans` or a limit under `shared`")
	}
	if err := root.Err(); err != nil {
		return nil, err
	}
	return c.Policy, nil
}

func (c *compiler) document(root yamldoc.Node) {
	top := yamldoc.Fields{}
	for _, entry := range root.Entries() {
		switch {
		case strings.HasPrefix(entry.Name, "x-"): // A place for anchors.
		case !slices.Contains(policyKeys, entry.Name):
			entry.Key().Unknown("key", entry.Name, func() []string { return policyKeys })
		case !entry.IsNull():
			top[entry.Name] = entry.Node
		}
	}
	if version := top["format"].Int(1, MaxUnits); version > format {
		top["format"].Failf("format %d is newer than this build, which reads format %d; upgrade quotaledger", version, format)
		return
	}
	c.allowUnmatched = yamldoc.Choice(top["unmatched"], "deny", "allow") == "allow"
	for _, n := range top["keep"].List() {
		c.kept[attributeName(n)] = false
	}
	for _, n := range top["private"].List() {
		name := attributeName(n)
		c.kept[name], c.privateAt[name] = true, n.Position()
	}
	c.readRegions(top["regions"])
	c.readEndpoints(top["endpoints"])
	c.readMeters(top["meters"])
	c.shared = c.readLimits(top["shared"], nil, nil)
	c.readPlans(top["plans"])
	c.DefaultPlan = c.planName(top["default_plan"])
	c.readTenants(top["tenants"])
	for _, n := range c.replaced {
		c.replaceable[n.Text()] = true
		if !c.names[n.Text()] {
			n.Unknown("limit", n.Text(), func() []string { return sortedKeys(c.names) })
		}
	}
	for _, layer := range c.layers() {
		for _, l := range layer.own {
			if len(c.own) == 0 || l.Shared {
				// Free the written keys, since a History keeps every release. They are needed later
				// only to merge a tenant's own limits into another plan.
				l.written = nil
			}
			if l.isQuota() {
				c.quotas = append(c.quotas, l)
				if l.Window.Months() > 1 && !slices.Contains(c.longQuotas, l.Name) {
					c.longQuotas = append(c.longQuotas, l.Name)
				}
			}
		}
	}
	c.lastOrder, c.used, c.doubtfulValues = c.order, c.reads, c.doubtful
	for attribute := range c.used {
		if _, listed := c.kept[attribute]; !listed {
			c.kept[attribute] = false
		}
	}
}

// readName reads the name of a plan, limit, tenant, endpoint, meter, region or attribute.
func readName(n yamldoc.Node) string {
	name := n.Text()
	if problem := textProblem(name, MaxFieldLength); problem != "" {
		n.Failf("the name %s", problem)
	} else if name == "" || name != strings.TrimSpace(name) {
		n.Failf("the name %q is empty, or starts or ends with a space", name)
	}
	return name
}

func attributeName(n yamldoc.Node) string {
	name := readName(n)
	if slices.Contains(fieldNames[:], name) {
		n.Failf("%q is a field of the check, and only attributes can be private or kept", name)
	}
	return name
}

func (c *compiler) readRegions(section yamldoc.Node) {
	const maxWeight = 1000
	if section.IsList() {
		for _, n := range section.List() {
			c.addRegion(n, 1)
		}
		return
	}
	for _, entry := range section.Entries() {
		c.addRegion(entry.Key(), entry.In("region", entry.Name).Fields(regionKeys)["weight"].Int(1, maxWeight))
	}
}

func (c *compiler) addRegion(n yamldoc.Node, weight int64) {
	const maxRegions = 64
	switch name := readName(n); {
	case name == anyHome:
		n.Failf("a region cannot be named %q, which stands for no home", anyHome)
	case slices.Contains(c.regionNames(), name):
		n.Failf("region %q is named twice", name)
	case len(c.Regions) == maxRegions:
		n.Failf("there are more than %d regions", maxRegions)
	default:
		c.Regions = append(c.Regions, Region{name, weight})
	}
}

func (p *Policy) regionNames() []string {
	names := make([]string, len(p.Regions))
	for i, region := range p.Regions {
		names[i] = region.Name
	}
	return names
}

func (c *compiler) planName(n yamldoc.Node) string {
	name := n.Text()
	if c.plans[name] == nil {
		n.Unknown("plan", name, c.PlanNames)
	}
	return name
}

func (c *compiler) readTenants(section yamldoc.Node) {
	for _, entry := range section.Entries() {
		name, n := readName(entry.Key()), entry.In("tenant", entry.Name)
		f := n.Fields(tenantKeys)
		l := listing{Plan: c.DefaultPlan, defaulted: !f["plan"].Present(), Timezone: f["timezone"].Text(), Home: f["home"].Text()}
		if f["plan"].Present() {
			l.Plan = c.planName(f["plan"])
		} else if l.Plan == "" && !f["limits"].Present() {
			n.Key().Failf("a tenant needs a `plan` or `limits`, unless the policy has a `default_plan`")
		}
		if _, err := loadZone(l.Timezone); err != nil {
			f["timezone"].Failf("%v", err)
		}
		if f["billing_day"].Present() {
			l.BillingDay = int(f["billing_day"].Int(1, lastBillingDay))
		}
		if f["status"].Present() {
			l.Status = yamldoc.Choice(f["status"], Active, Suspended, Closed)
		}
		if !c.hasHome(l.Home) {
			f["home"].Unknown("region", l.Home, c.regionNames)
		}
		c.listed[name] = l
		if !f["limits"].Present() {
			continue
		}
		plan := c.plans[l.Plan]
		if l.defaulted {
			plan = c.planFor(f["limits"])
		}
		if plan != nil {
			c.own[name] = &ownLimits{section: f["limits"], plan: plan, limits: c.readLimits(f["limits"], plan.limits, plan)}
		}
	}
}

// planFor returns the plan against which to check own limits that name none: the default plan, or else the
// first, in which they make sense. Without such a plan it is the one in which they have the fewest faults.
func (c *compiler) planFor(section yamldoc.Node) (best *Plan) {
	if c.candidates == nil {
		c.candidates = slices.DeleteFunc(append([]string{c.DefaultPlan}, c.PlanNames()...), func(name string) bool { return c.plans[name] == nil })
	}
	if len(c.candidates) == 0 {
		section.Key().Failf("own limits merge into a plan, and the policy has none")
	}
	var fewest int
	for _, name := range c.candidates {
		plan, trial := c.plans[name], section.Detached()
		newCompiler(c.Policy).readLimits(trial, plan.limits, plan)
		if best == nil || trial.Faults() < fewest {
			best, fewest = plan, trial.Faults()
		}
		if fewest == 0 || section.Faults() > 0 {
			break
		}
	}
	return best
}

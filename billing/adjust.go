package billing

import (
	"cmp"
	"context"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"quotaledger/billing/books"
	"quotaledger/internal/balances"
	"quotaledger/internal/billingstore"
	"quotaledger/internal/refusal"
	"quotaledger/ledger"
	"quotaledger/ledger/kafka"
	"quotaledger/ledger/money"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
)

const (
	// maxMoney is also the policy's bound on an amount. Below it, a period's total fits the ledger's columns.
	maxMoney = 1e18
)

// Adjustment is a top-up (Grant), a usage correction (Usage), or a credit or debit (Amount): exactly one of them.
type Adjustment struct {
	books.Adjustment
	// Subject picks the account of a limit with `per` keys, and is spelled as the statements show it.
	Subject string
	Region  string
	// DryRun checks the adjustment and works out its effects, and writes nothing.
	DryRun bool
}

// Adjusted is what came of an adjustment.
type Adjusted struct {
	// Adjustment is as it was recorded.
	books.Adjustment
	// Repeat marks one that the log already had. It has no Effects or Credits.
	Repeat  bool
	Effects []Effect
	Credits []CreditEffect
	// Room is as a Correction's.
	Room map[ledger.Account]int64
}

// Conditions are a caller's own checks of an adjustment. Either may be nil, and neither is asked about a repeat.
type Conditions struct {
	// Taken returns an error if something that the biller does not know of has the id. It is asked before
	// the write, and again after it, when an error undoes the adjustment.
	Taken func() error
	// Admit is shown the amounts before anything is written. Unless it returns true, the call is a dry run.
	Admit func(Adjusted) (bool, error)
}

// Adjust is MakeAdjustment with no conditions, and without the amounts.
func (b *Biller) Adjust(ctx context.Context, log *kafka.Log, a Adjustment) (recorded books.Adjustment, repeat bool, err error) {
	done, err := b.MakeAdjustment(ctx, log, a, Conditions{})
	return done.Adjustment, done.Repeat, err
}

// MakeAdjustment appends an adjustment to the log. If the log already has the same one under its id, stored
// by a recorder or not, it reports a repeat; a different one is an error. So is one that takes back more than there is.
func (b *Biller) MakeAdjustment(ctx context.Context, log *kafka.Log, a Adjustment, conditions Conditions) (Adjusted, error) {
	a.Tenant, a.Limit = policy.Normalize(a.Tenant), policy.Normalize(a.Limit)
	if err := a.check(b.now()); err != nil {
		return Adjusted{}, err
	}
	tail, err := b.openAdjusting(ctx, log, a.Tenant, a.ID)
	if err != nil {
		return Adjusted{}, err
	}
	defer tail.Close()
	// The log is read first, so that an entry which is recorded meanwhile is found in one place or the other.
	logged, err := tail.Unrecorded(ctx)
	if err != nil {
		return Adjusted{}, err
	}
	earlier, err := b.earlierAdjustment(ctx, withID(logged, a.ID), a)
	if err != nil {
		return Adjusted{}, err
	}
	if earlier != nil {
		return a.repeats(*earlier)
	}
	change, err := b.NewChange(ctx)
	if err != nil {
		return Adjusted{}, err
	}
	entry, err := a.entry(b.config.History)
	if err = cmp.Or(a.checkID(b.config.History, conditions), err); err != nil {
		return Adjusted{}, err
	}
	change.unrecorded = logged
	if err := change.AddEntry(entry); err != nil {
		return Adjusted{}, err
	}
	done := Adjusted{Adjustment: a.Adjustment, Room: change.room()}
	if done.Effects, err = change.Effects(ctx); err != nil {
		return Adjusted{}, err
	}
	if len(change.overdraws) > 0 {
		return Adjusted{}, refusal.Conflict("%s. Nothing was recorded: check its time and the views statements and adjustments, or give a credit as an amount of money", change.overdraws[0])
	}
	if done.Credits, err = change.Credits(ctx); err != nil {
		return done, err
	}
	if admitted, err := admits(conditions.Admit, done); err != nil || !admitted || a.DryRun {
		return done, err
	}
	if err := tail.Append(ctx, a.Region, entry); err != nil {
		return Adjusted{}, err
	}
	if err := b.undoIfTaken(ctx, tail, a, entry, conditions); err != nil {
		return Adjusted{}, err
	}
	// Of two commands that did not find each other above, at least one now finds the other's entry.
	since, err := tail.Unrecorded(ctx)
	if err != nil || len(since) < 2 {
		return done, err
	}
	raced := withID(since, a.ID)
	if len(raced) < 2 {
		change.unrecorded = slices.Concat(logged, since)
		return done, change.undoIfOverdrawn(ctx, tail, entry, a.Region)
	}
	if err := tail.Append(ctx, a.Region, reversals(raced)...); err != nil || raced[0].GetStream() == entry.GetStream() {
		return done, err
	}
	first, err := adjustmentOf(raced[0])
	if err != nil {
		return Adjusted{}, err
	}
	return a.repeats(first)
}

func admits[Amounts any](admit func(Amounts) (bool, error), amounts Amounts) (bool, error) {
	if admit == nil {
		return true, nil
	}
	return admit(amounts)
}

// checkID refuses an id that a lasting grant has, or that the caller knows to be taken.
func (a *Adjustment) checkID(history *policy.History, conditions Conditions) error {
	for _, g := range history.Grants(a.Tenant) {
		if g.ID == a.ID {
			return refusal.IDTaken("tenant %q already has a different adjustment %q (a lasting grant to %q, by %s)", a.Tenant, a.ID, g.Limit, g.Actor)
		}
	}
	if conditions.Taken == nil {
		return nil
	}
	return conditions.Taken()
}

// undoIfTaken takes back an adjustment that is now in the log, if a write of another kind got its id meanwhile.
func (b *Biller) undoIfTaken(ctx context.Context, tail billingstore.Adjusting, a Adjustment, entry *ledgerv1.Entry, conditions Conditions) error {
	if err := b.config.CatchUp(ctx); err != nil {
		return err
	}
	taken := a.checkID(b.config.History, conditions)
	if taken == nil {
		return nil
	}
	if err := tail.Append(ctx, a.Region, oppositeOf(entry, fmt.Sprintf("undoes %q, whose id another write took at the same time", a.ID))); err != nil {
		return refusal.Conflict("%w. This one was recorded too and could not be undone, so enter its opposite: %w", taken, err)
	}
	return taken
}

// FindAdjustment returns a tenant's adjustment with an id, whether a recorder has stored it or not, or nil.
func (b *Biller) FindAdjustment(ctx context.Context, log *kafka.Log, tenant, id string) (*books.Adjustment, error) {
	a := Adjustment{Adjustment: books.Adjustment{Tenant: policy.Normalize(tenant), ID: id}}
	tail, err := b.openAdjusting(ctx, log, a.Tenant, id)
	if err != nil {
		return nil, err
	}
	defer tail.Close()
	logged, err := tail.Unrecorded(ctx)
	if err != nil {
		return nil, err
	}
	found, err := b.earlierAdjustment(ctx, withID(logged, id), a)
	if err != nil || found == nil {
		return nil, err
	}
	return &found.Adjustment, nil
}

// undoIfOverdrawn takes back the change's one entry, which is now in the log, if it and others that were
// entered at the same time are together too much. Those may be taken back too, since none waits for another.
func (c *Change) undoIfOverdrawn(ctx context.Context, tail billingstore.Adjusting, entry *ledgerv1.Entry, region string) error {
	body := entry.GetAdjustment()
	if body.GetUsage() >= 0 && body.GetGrant() >= 0 {
		return nil
	}
	_, overdrawn, err := c.amounts(ctx, c.unchanged(), []string{entry.GetTenant()}, nil)
	overdraws := overdrawn.deeperThan(c.overdrawnBefore, nil)
	if err != nil || len(overdraws) == 0 {
		return err
	}
	reason := fmt.Sprintf("undoes %q, which took back the same units as another correction at the same time", body.GetId())
	if err := tail.Append(ctx, region, oppositeOf(entry, reason)); err != nil {
		return refusal.Conflict("%s. This one could not be undone, so enter its opposite: %w", overdraws[0], err)
	}
	return refusal.Conflict("%s. Another was entered at the same time, and this one has been undone: to enter it again, "+refusal.AnotherID, overdraws[0])
}

// earlierAdjustment returns the one that has a's id, or nil. It takes the unrecorded entries with that id.
func (b *Biller) earlierAdjustment(ctx context.Context, logged []*ledgerv1.Entry, a Adjustment) (*Adjustment, error) {
	if len(logged) > 0 {
		earlier, err := adjustmentOf(logged[0])
		return &earlier, err
	}
	stored, err := b.books.Adjustment(ctx, a.Tenant, a.ID)
	if err != nil || stored == nil {
		return nil, err
	}
	earlier := &Adjustment{Adjustment: *stored, Subject: a.Subject}
	if stored.Limit == "" {
		return earlier, nil
	}
	subject, found, err := b.books.AdjustedSubject(ctx, *stored)
	if found {
		earlier.Subject = subject
	}
	return earlier, err
}

// repeats returns the result for an id that is taken. It refuses an adjustment that shares only its id with the earlier one.
func (a *Adjustment) repeats(earlier Adjustment) (Adjusted, error) {
	if earlier.Limit == a.Limit && earlier.Subject == a.Subject && earlier.Grant == a.Grant && earlier.Usage == a.Usage &&
		earlier.Amount.Equal(a.Amount) && (a.Currency == "" || a.Currency == earlier.Currency) {
		return Adjusted{Adjustment: earlier.Adjustment, Repeat: true}, nil
	}
	what := earlier.String()
	if earlier.Limit != "" && earlier.Subject != a.Subject {
		what = fmt.Sprintf("%s for the subject %q", what, earlier.Subject)
	}
	return Adjusted{}, refusal.IDTaken("tenant %q already has a different adjustment %q (%s, by %s)", a.Tenant, a.ID, what, earlier.Actor)
}

func invalid(field, format string, args ...any) error {
	return &policy.FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// field names what the adjustment gives.
func (a *Adjustment) field() string {
	switch {
	case a.Usage != 0:
		return "usage"
	case a.Limit == "" && a.Grant == 0:
		return "amount"
	}
	return "grant"
}

func (a *Adjustment) check(now policy.Instant) error {
	err := cmp.Or(refusal.CheckID(a.Tenant, a.ID), refusal.CheckActor(a.Actor, a.Reason))
	if err != nil {
		return err
	}
	units, isMoney := a.Grant+a.Usage, a.Amount.Sign() != 0
	switch {
	case a.Grant != 0 && a.Usage != 0, isMoney == (units != 0):
		return invalid(a.field(), "give exactly one of a grant, a usage and an amount, and not 0")
	case isMoney != (a.Limit == ""):
		return invalid("limit", "a grant or a usage needs a limit, and an amount takes none")
	case isMoney && a.Subject != "":
		return invalid("subject", "an amount takes no subject")
	case new(big.Rat).Abs(a.Amount.Rat()).Cmp(big.NewRat(maxMoney, 1)) >= 0:
		return invalid("amount", "%s has more than the 18 digits that an amount may have before its point", a.Amount)
	case a.At > now || a.At <= 0:
		return invalid("at", "%s is not a time between 1970 and now", a.At)
	}
	return nil
}

// entry returns the adjustment as a log entry. It also fills in a's currency.
func (a *Adjustment) entry(history *policy.History) (*ledgerv1.Entry, error) {
	if history.Latest() == nil {
		return nil, errNoRelease
	}
	body := &ledgerv1.Adjustment{Id: a.ID, Actor: a.Actor, Reason: a.Reason, Limit: a.Limit, Grant: a.Grant, Usage: a.Usage}
	entry := &ledgerv1.Entry{TimeUs: int64(a.At), Tenant: a.Tenant, Body: &ledgerv1.Entry_Adjustment{Adjustment: body}}
	if a.Limit != "" {
		charge, err := a.charge(history)
		body.Currency = a.Currency
		entry.Charges, entry.Name, entry.Basis = []*ledgerv1.Charge{charge}, charge.GetTally().GetName(), history.Basis(a.Tenant, a.At).Digest
		return entry, err
	}
	currency := ""
	for _, span := range history.Spans(a.Tenant, history.Period(a.Tenant, a.At)) {
		if currency == "" {
			currency = span.Plan.Currency
		}
	}
	switch {
	case currency == "":
		return nil, invalid("tenant", "tenant %q has no plan with a currency at %s", a.Tenant, a.At)
	case a.Currency != "" && a.Currency != currency:
		return nil, invalid("amount", "tenant %q is billed in %s, not %s", a.Tenant, currency, a.Currency)
	case !money.Round(a.Amount.Rat(), currency).Equal(a.Amount):
		return nil, invalid("amount", "%s has more decimals than the %d of %s", a.Amount, money.Digits(currency), currency)
	}
	a.Amount, a.Currency = a.Amount.In(currency), currency
	body.Amount, body.Currency = a.Amount.String(), currency
	return entry, nil
}

func (a *Adjustment) charge(history *policy.History) (*ledgerv1.Charge, error) {
	quota, ok := history.Account(a.Tenant, a.Limit, a.Subject, a.At)
	switch {
	case !ok || quota.Tenant != a.Tenant:
		return nil, balances.RefuseQuota(history, a.Tenant, a.Limit, a.At)
	case quota.Limit.Mode == policy.Shadow:
		return nil, invalid("limit", "quota %q is a shadow, which has no statement to adjust", a.Limit)
	case len(quota.Limit.Per) > 0 && a.Subject == "":
		return nil, invalid("subject", "quota %q counts per %s: name the account as the statements view shows it",
			a.Limit, strings.Join(quota.Limit.Per, " and "))
	case len(quota.Limit.Per) == 0 && a.Subject != "":
		return nil, invalid("subject", "quota %q has no `per` keys, so it takes none", a.Limit)
	}
	most := policy.MaxAmount
	if a.Currency = quota.Limit.Currency; a.Currency != "" {
		most = policy.MaxMoneyAmount
	}
	if units := a.Grant + a.Usage; units > most || units < -most {
		return nil, invalid(a.field(), "%s are more than the %s that one adjustment may have", balances.Words(units, a.Currency), balances.Amount(most, a.Currency))
	}
	account := ledger.Account{Tenant: a.Tenant, Limit: quota.Limit.Name, Subject: a.Subject}
	charge := ledger.NewCharge(ledger.AccountWindow{Account: account, Window: quota.Window}, quota.Day, quota.Limit.Meter, quota.Terms)
	charge.Units, charge.Granted, charge.Tally = a.Usage, a.Grant, ledger.NamedTally(ledger.ByAdjustment, a.ID, a.Usage)
	return charge, nil
}

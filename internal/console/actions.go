package console

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/policy"
	v1 "quotaledger/schemas/quotaledger/v1"
)

// actions are all that people can do in the console, by the name that an address gives.
var actions = map[string]action{
	"override": {
		title: "Raise or lower a limit", confirm: "Change the limit",
		about: "The limit has another number for a while, and then goes back to the plan's. It can be raised only as far as the policy allows.",
		rpc:   v1.Controls_SetOverride_FullMethodName, answer: new(v1.Override),
		fields: func(f *form) []field {
			return append(f.accountFields("This tenant has no limit of its own to change.", "Leave it empty for all accounts.", isOwnLimit),
				field{Name: "value", Label: "New number", Hint: "For a quota, this is the most that a window admits, overage included."},
				f.untilField("Until", "2 hours"))
		},
		request: readValue,
	},
	"end-override": ending(policy.Override, v1.Controls_EndOverride_FullMethodName, new(v1.Override),
		"End this override", "The limit goes back to the plan's number at once."),
	"budget": {
		title: "Set a budget", confirm: "Set the budget",
		about: "Calls are refused once a window's usage reaches the budget. It replaces an earlier budget for the same account, and the tenant can always change or remove it.",
		rpc:   v1.Controls_SetBudget_FullMethodName, answer: new(v1.Override),
		fields: func(f *form) []field {
			return append(f.accountFields("This plan has no quota that takes a budget.", "Leave it empty for each account that has no budget of its own.", takesBudgets),
				field{Name: "value", Label: "Budget", Hint: "The most to use in each window. 0 stops every call that counts."},
				f.untilField("Until", "never"))
		},
		request: readValue,
	},
	"end-budget": ending(policy.Budget, v1.Controls_EndBudget_FullMethodName, new(v1.Override),
		"Remove this budget", "The account is then held to the budget for all accounts, if there is one, or else to the plan's limit."),
	"block": {
		title: "Block a key", confirm: "Block it",
		about: "Each call of this tenant that has the value is refused. Its other calls go on.",
		rpc:   v1.Controls_SetBlock_FullMethodName, answer: new(v1.Block),
		fields: func(f *form) []field {
			return []field{
				{Name: "attribute", Label: "Attribute", Value: "app", Hint: "Where calls carry the key: app, endpoint, method or any other attribute."},
				{Name: "match", Label: "Value", Hint: "It must match whole. It is stored for good, unless the policy makes the attribute private."},
				f.untilField("Until", "never"),
			}
		},
		request: func(f *form) proto.Message {
			return &v1.BlockRequest{Match: map[string]string{f.text("attribute"): f.text("match")}, ExpiresAt: convert.Exactly(f.instant("expires_at"))}
		},
	},
	"end-block": ending(policy.Block, v1.Controls_EndBlock_FullMethodName, new(v1.Block),
		"Lift this block", "The calls that it refused are checked as usual again."),
	"reset": {
		title: "Reset a limit", confirm: "Reset it",
		about: "A rate or slots start again from empty, and a quota gets its room back. No usage is erased, and a reset cannot be undone.",
		rpc:   v1.Controls_ResetLimit_FullMethodName, answer: new(v1.Reset),
		fields: func(f *form) []field {
			return f.accountFields("This tenant has no limit that you may reset. A quota needs the right to move money.", "", f.mayReset)
		},
		request: func(f *form) proto.Message {
			limit, subject := f.account()
			return &v1.ResetRequest{Limit: limit.Name, Subject: subject}
		},
	},
	"grant": {
		title: "Grant credit", confirm: "Grant it",
		about: "The tenant may use this much beyond a quota's allowance, in any window, until it expires.",
		rpc:   v1.Adjustments_Adjust_FullMethodName, answer: new(v1.Adjustment), amounts: true,
		fields: func(f *form) []field {
			fields := append(f.accountFields("This tenant has no quota to give credit on.", "", isOwnQuota),
				field{Name: "grant", Label: "Credit", Hint: "Money if the quota counts money, and otherwise units."}, f.untilField("Expires", "never"))
			if currency := f.currencyAt(f.now); currency != "" {
				fields = append(fields, field{Name: "paid", Label: "Price", Optional: true, Hint: "What the tenant is charged for it, in " + currency + ". Leave it empty for a gift."})
			}
			return fields
		},
		request: func(f *form) proto.Message {
			limit, subject := f.account()
			return &v1.AdjustRequest{
				Limit: limit.Name, Subject: subject, Grant: f.amount("grant", limit.Currency),
				ExpiresAt: convert.Exactly(f.instant("expires_at")), Paid: f.amount("paid", f.currencyAt(f.now)),
			}
		},
	},
	"plan": {
		title: "Change the plan", confirm: "Change the plan",
		about: "The tenant has the new plan's limits and prices from the time that you give.",
		rpc:   v1.Tenants_Set_FullMethodName, answer: new(v1.Tenant), amounts: true, needsRedis: true,
		fields: (*form).planFields, request: readPlan,
	},
	"credit": {
		title: "Credit the bill", confirm: "Credit it",
		about: "The amount comes off what the tenant is charged for one period. Its usage and its limits stay as they are.",
		rpc:   v1.Adjustments_Adjust_FullMethodName, answer: new(v1.Adjustment), amounts: true,
		fields: func(f *form) []field {
			return []field{
				{Name: "amount", Label: "Amount to take off", Hint: "In the currency of the period, such as 25.00."},
				{Name: "at", Label: "In the period that holds", Value: "now", Hint: f.timeHint("now, or 2027-03-15")},
			}
		},
		request: func(f *form) proto.Message {
			at := f.instant("at")
			r := &v1.AdjustRequest{Amount: "-" + f.amount("amount", f.currencyAt(at))}
			// A credit for now counts from when it is made, which may be when it is approved.
			if at != policy.Instant(f.AsOf) {
				r.At = convert.Exactly(at)
			}
			return r
		},
	},
	"void": {
		title: "Void", confirm: "Void it",
		about: "An imported row, an event or a grant then counts as if it had never been made. The ledger keeps both it and the void.",
		rpc:   v1.Adjustments_Void_FullMethodName, answer: new(v1.Correction), amounts: true, needsRedis: true,
		fields: func(*form) []field {
			return []field{
				{Name: "ids", Label: "Id", Hint: "That of the row or the grant. An event's is its source, a space and its id."},
				{Name: "only", Label: "Kind", Optional: true, Hint: "Needed only if a row and a grant share the id.",
					Options: []choice{{Value: "rows", Label: "a row or an event"}, {Value: "grants", Label: "a grant"}}},
			}
		},
		request: func(f *form) proto.Message {
			return &v1.VoidRequest{Ids: []string{f.text("ids")}, Only: f.text("only")}
		},
	},
	"void-import": {
		title: "Void a whole import", confirm: "Void the import",
		about: "Every row of the import, of every tenant, then counts as if it had never been imported.",
		rpc:   v1.Adjustments_Void_FullMethodName, answer: new(v1.Correction), amounts: true, needsRedis: true, anyTenant: true,
		fields: func(*form) []field {
			return []field{{Name: "imports", Label: "Import", Hint: "Its stream, as `quotaledger import` printed it."}}
		},
		request: func(f *form) proto.Message { return &v1.VoidRequest{Imports: []string{f.text("imports")}} },
	},
	"restate": {
		title: "Restate usage", confirm: "Restate it",
		about: "Past usage is rated again, under the plans and prices that are now known to have held.",
		rpc:   v1.Adjustments_Restate_FullMethodName, answer: new(v1.Correction), amounts: true, needsRedis: true,
		fields: func(f *form) []field {
			return []field{
				{Name: "from", Label: "From", Hint: f.timeHint("2027-03-01")},
				{Name: "to", Label: "Before", Optional: true, Hint: "Leave it empty for all that follows."},
				{Name: "release", Label: "At the prices of release", Optional: true,
					Hint: fmt.Sprintf("To correct a wrong price, give the release that has the right one. The latest is %d.", f.console.History.Latest().Version)},
			}
		},
		request: func(f *form) proto.Message {
			r := &v1.RestateRequest{From: convert.Exactly(f.instant("from")), To: convert.Exactly(f.instant("to"))}
			f.read("release", func(typed string) (string, error) {
				version, err := strconv.ParseUint(typed, 10, 32)
				if r.Release = uint32(version); err != nil || version == 0 {
					return "", fmt.Errorf("%q is not the number of a release", typed)
				}
				return typed, nil
			})
			return r
		},
	},
	"approve": {
		title: "Approve", confirm: "Approve it",
		about: "The change is made in both your names. It is priced again now, so the amounts may differ from those that your colleague saw.",
		rpc:   v1.Adjustments_Approve_FullMethodName, answer: new(v1.Approval), amounts: true, needsRedis: true, anyTenant: true,
		target:  (*form).describeApproval,
		request: func(f *form) proto.Message { return &v1.ApproveRequest{Id: f.targetID} },
	},
	"reject": {
		title: "Reject", confirm: "Reject it",
		about: "The change is never made. It can be asked for again with a new form.",
		rpc:   v1.Adjustments_Approve_FullMethodName, answer: new(v1.Approval), anyTenant: true,
		target:  (*form).describeApproval,
		request: func(f *form) proto.Message { return &v1.ApproveRequest{Id: f.targetID, Reject: true} },
	},
}

// ending returns the action that ends a control.
func ending(kind policy.ControlKind, rpc string, answer proto.Message, title, about string) action {
	return action{
		title: title, about: about, confirm: strings.Replace(title, "this", "the", 1), rpc: rpc, answer: answer, ends: true, anyTenant: kind == policy.Block,
		target:  func(f *form) ([]fact, error) { return f.describeControl(kind) },
		request: func(f *form) proto.Message { return &v1.EndRequest{Id: f.targetID} },
	}
}

func (f *form) describeControl(kind policy.ControlKind) ([]fact, error) {
	c, found := f.console.History.Control(f.Tenant, kind, f.targetID)
	if !found {
		return nil, &problem{http.StatusNotFound, fmt.Sprintf("There is no such %s", kind), "The tenant's page lists those that are in force."}
	}
	text := accountText(c.Limit, c.Subject) + " at " + quantity(c.Units, c.Currency)
	if kind == policy.Block {
		text = blockedCalls(c)
	}
	facts := []fact{{"The " + string(kind), text}, {"Expires", f.timeText(c.Expires)}}
	if !f.isTenant() {
		facts = append(facts, fact{"Made by", c.Actor}, fact{"Their reason", c.Reason})
	}
	return facts, nil
}

func readValue(f *form) proto.Message {
	limit, subject := f.account()
	return &v1.OverrideRequest{Limit: limit.Name, Subject: subject, Value: f.amount("value", limit.Currency), ExpiresAt: convert.Exactly(f.instant("expires_at"))}
}

func isOwnLimit(l *policy.Limit) bool   { return l.Mode != policy.Shadow && l.Pool == nil }
func isOwnQuota(l *policy.Limit) bool   { return isOwnLimit(l) && l.Kind == policy.Quota }
func takesBudgets(l *policy.Limit) bool { return isOwnLimit(l) && l.TakesBudgets }

func (v *visit) mayReset(l *policy.Limit) bool {
	return isOwnLimit(l) && (l.Kind != policy.Quota || access.NeedMovesMoney(v.ctx, "") == nil)
}

// accountFields asks for one of the limits that suit, and for one of its accounts if any has several. ifEmpty says what naming none means.
func (f *form) accountFields(none, ifEmpty string, suits func(*policy.Limit) bool) []field {
	limit, bounds := field{Name: "limit", Label: "Limit", none: none}, []string(nil)
	var spellings []string
	for _, a := range f.console.History.Accounts(f.Tenant, f.now) {
		if l := a.Limit; suits(l) {
			limit.Options = append(limit.Options, choice{Value: l.Name, Label: l.Name + ": " + limitText(l)})
			if len(l.Per) > 0 {
				spellings = append(spellings, fmt.Sprintf("For %s, write `%s=VALUE`.", l.Name, strings.Join(l.Per, "=VALUE,")))
			}
			if l.Adjustable > 0 && ifEmpty != "" {
				bounds = append(bounds, l.Name+" may go up to "+quantity(l.Adjustable, l.Currency)+".")
			}
		}
	}
	if limit.Hint = strings.Join(bounds, " "); len(spellings) == 0 {
		return []field{limit}
	}
	return []field{limit, {Name: "subject", Label: "Account", Optional: true, Hint: strings.Join(append(spellings, ifEmpty), " ")}}
}

// account reads the fields of accountFields. The limit is never nil.
func (f *form) account() (limit *policy.Limit, subject map[string]string) {
	limit = new(policy.Limit)
	f.read("limit", func(name string) (string, error) {
		for _, a := range f.console.History.Accounts(f.Tenant, policy.Instant(f.AsOf)) {
			if a.Limit.Name == name && isOwnLimit(a.Limit) {
				limit = a.Limit
				return name + ", of which the plan allows " + limitText(limit), nil
			}
		}
		return "", errors.New("choose one of the tenant's limits")
	})
	f.read("subject", func(typed string) (_ string, err error) {
		subject, err = readSubject(typed, limit.Per)
		return convert.SubjectText(subject), err
	})
	return limit, subject
}

func (f *form) untilField(label, otherwise string) field {
	return field{Name: "expires_at", Label: label, Value: otherwise, Hint: f.timeHint("2 hours, 30 days, tomorrow 9:00, 2027-03-01 or never")}
}

func (f *form) timeHint(examples string) string {
	return fmt.Sprintf("Such as %s. Times are in %s.", examples, f.Zone)
}

// currencyAt returns that of the tenant's plan, or "" if it has none.
func (f *form) currencyAt(at policy.Instant) string {
	if plan := f.console.History.SpanAt(f.Tenant, min(at, policy.Forever-1)).Plan; plan != nil {
		return plan.Currency
	}
	return ""
}

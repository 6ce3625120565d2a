package console

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"quotaledger/internal/access"
	"quotaledger/internal/refusal"
	"quotaledger/policy"
)

// This file takes any action from its form, through its review, to its result. It keeps nothing between the steps.
// The form is drawn with an id, and the review adds the instant from which relative times count. Both travel with
// what was typed, so confirming twice sends the API the same write twice, and the API makes it once.

// writeWait leaves time for a restatement. One that takes longer goes on, and confirming it again waits for it.
const writeWait = 10 * time.Minute

// action is one thing that a person can do, which is one call of the API.
type action struct {
	title, about string
	// confirm is the button that makes the write.
	confirm string
	// rpc is what is called. Its rule alone decides who may.
	rpc    string
	answer proto.Message
	// amounts says that a dry run has the amounts before and after.
	amounts bool
	// needsRedis says that enforcers obey the write at once only if the console can repair their counters.
	needsRedis bool
	// ends says that the action ends a control.
	ends bool
	// anyTenant says that the address need not name a tenant.
	anyTenant bool
	// target describes what the action is about, where the address names that. It may be nil.
	target func(*form) ([]fact, error)
	// fields leaves out the reason, which every form has. It may be nil.
	fields func(*form) []field
	// request reads the form. The tenant, the reason, dry_run and any id that it leaves empty are filled in afterwards.
	request func(*form) proto.Message
}

// field is one thing that a form asks for. Where the API's request has the same field, it has the same Name.
type field struct {
	Name, Label, Hint, Value string
	Optional                 bool
	// Options make the field a choice. none is said in place of the form if there is nothing to choose.
	Options []choice
	none    string
	Problem string
}

// fact is a line of what is about to be done, or was.
type fact struct{ Topic, Text string }

type formPage struct {
	Title, About, Confirm, Tenant string
	// Address is where each step is sent. ID and AsOf go with it.
	Address, ID string
	AsOf        int64
	// Zone is the tenant's, in which times are typed and shown.
	Zone string
	// Instead says why there is no form.
	Instead string
	Fields  []field
	// Problem is why the last step failed. Unsure says that the write may have been made all the same.
	Problem string
	Unsure  bool
	Facts   []fact
	// Result is nil while the form is being filled in.
	Result *result
	Onward []choice
}

// form is one step of one action.
type form struct {
	*visit
	formPage
	console *console
	action  action
	// targetID is what the address names, for an action with a target.
	targetID   string
	tenantZone *time.Location
	// fault is the first field that could not be read.
	fault    error
	warnings []string
}

// act serves every step of every action.
func (c *console) act(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	if r.ParseForm() != nil {
		c.fail(w, r, badInput("The form is longer than %d bytes, or is not a form.", maxFormBytes))
		return
	}
	var f *form
	code := http.StatusOK
	err := c.formPermits.run(r, writeWait, func(v *visit) (err error) {
		// The API bounds its own work, and a page's settings for ClickHouse are only for reading.
		ctx, cancel := context.WithTimeout(r.Context(), writeWait)
		defer cancel()
		v.ctx = ctx
		if f, err = c.openForm(v); err != nil || f.Instead != "" {
			return err
		}
		if r.Method != http.MethodPost {
			f.start()
			return nil
		}
		code, err = f.step(r.PostForm)
		return err
	})
	if err != nil {
		c.fail(w, r, err)
		return
	}
	c.render(w, r, code, "form", f.formPage)
}

// openForm finds the action that the address names, and checks that the visitor and this console can take it.
func (c *console) openForm(v *visit) (f *form, err error) {
	name := v.query.Get("do")
	a, known := actions[name]
	if !known {
		return nil, &problem{http.StatusNotFound, "There is no such form", "Start from the tenant's page, which links to each form that you may use."}
	}
	f = &form{visit: v, console: c, action: a, targetID: v.query.Get("target"), tenantZone: time.UTC}
	f.Title, f.About, f.Confirm, f.Tenant, f.AsOf = a.title, a.about, a.confirm, v.tenant(), int64(v.now)
	if err := v.caller.Need(a.rpc, f.Tenant); err != nil {
		return nil, forbidden(err)
	}
	if f.Tenant != "" || !a.anyTenant {
		if err := (policy.TenantRecord{Tenant: f.Tenant}).Validate(); err != nil {
			return nil, badInput("%v.", err)
		}
		f.tenantZone = c.zone(f.Tenant, v.now)
	}
	f.Zone, f.Address = f.tenantZone.String(), link("act", "do", name, "tenant", f.Tenant, "target", f.targetID)
	if f.Instead = c.lacks(a); f.Instead != "" {
		if v.isTenant() {
			f.Instead = "This console is not set up to make changes. Ask support to make this one for you."
		}
		return f, nil
	}
	if a.target != nil {
		if f.Facts, err = a.target(f); err != nil {
			return nil, err
		}
	}
	if a.fields != nil {
		f.Fields = a.fields(f)
	}
	f.Fields = append(f.Fields, field{Name: "reason", Label: "Reason", Hint: "It is recorded with your name, for good."})
	return f, nil
}

func forbidden(err error) error {
	return &problem{http.StatusForbidden, "You may not do this", status.Convert(err).Message() + "."}
}

// lacks says what the console's config needs for an action, if anything.
func (c *console) lacks(a action) string {
	switch {
	case c.CannotWrite != "":
		return "This console cannot make changes. It needs `keys.tenants` in its config, and the stores that the role `api` uses. At its start it found: " + c.CannotWrite + "."
	case a.needsRedis && c.NoRedis:
		return "This console needs `redis` in its config for this change, so that enforcers obey it at once."
	case c.History.Latest() == nil:
		return "No policy is published yet, so there is nothing to change."
	}
	return ""
}

// start prepares an empty form, with what the address gives for its fields.
func (f *form) start() {
	f.ID = newWriteID(f.now)
	for i := range f.Fields {
		field := &f.Fields[i]
		if field.none != "" && len(field.Options) == 0 {
			f.Instead = field.none
		} else if len(field.Options) == 1 {
			field.Value = field.Options[0].Value
		}
		if field.Name != "reason" {
			field.set(cmp.Or(f.query.Get(field.Name), field.Value))
		}
	}
}

func newWriteID(now policy.Instant) string {
	return "console-" + now.Time().UTC().Format("20060102-") + strings.ToLower(rand.Text()[:10])
}

func (f *field) set(value string) {
	f.Value = value
	for i := range f.Options {
		f.Options[i].Chosen = f.Options[i].Value == value
	}
}

// step does what the pressed button says, and returns the status of the page.
func (f *form) step(posted url.Values) (code int, err error) {
	for i, field := range f.Fields {
		if !utf8.ValidString(posted.Get(field.Name)) {
			return 0, badInput("Give %q as UTF-8 text.", field.Name)
		}
		f.Fields[i].set(strings.TrimSpace(posted.Get(field.Name)))
	}
	f.ID = posted.Get("id")
	step := posted.Get("step")
	if step == "confirm" {
		f.AsOf, err = strconv.ParseInt(posted.Get("as_of"), 10, 64)
	}
	switch {
	case err != nil, f.AsOf <= 0 || policy.Instant(f.AsOf) >= policy.Forever,
		policy.ValidateField("id", f.ID) != nil || f.ID == "" || !slices.Contains([]string{"edit", "review", "confirm"}, step):
		return 0, badInput("That is not a whole form. Open it again.")
	case step == "edit":
		return http.StatusOK, nil
	}
	target, dryRun := f.Facts, step == "review"
	answer, err := f.send(dryRun)
	if err != nil {
		if code = f.refused(err, dryRun); !f.Unsure {
			f.Facts = target
		}
		return code, nil
	}
	if f.Result = f.resultOf(answer, dryRun); !f.Result.Review {
		f.Onward = f.onward()
	}
	return http.StatusOK, nil
}

// send reads the form, and calls the API as the visitor.
func (f *form) send(dryRun bool) (proto.Message, error) {
	request := f.action.request(f)
	reason := f.text("reason")
	if f.fault != nil {
		return nil, f.fault
	}
	m := request.ProtoReflect()
	for name, value := range map[protoreflect.Name]any{"id": f.ID, "tenant": f.Tenant, "reason": reason, "dry_run": dryRun} {
		if field := m.Descriptor().Fields().ByName(name); field != nil && !m.Has(field) {
			m.Set(field, protoreflect.ValueOf(value))
		}
	}
	answer := f.action.answer.ProtoReflect().New().Interface()
	return answer, f.console.API.Invoke(f.ctx, f.action.rpc, request, answer)
}

// refused puts an error on the form, beside its field if it has one, and returns the status of the page.
func (f *form) refused(err error, dryRun bool) int {
	if fault, ok := errors.AsType[*policy.FieldError](err); ok {
		f.Problem = sentence(fault.Error())
		if field := f.field(fault.Field); field != nil {
			field.Problem = field.Label + ": " + strings.TrimSuffix(fault.Problem, ".") + "."
			// The API's messages follow the name of their field, as in "value is 9000".
			field.Problem = strings.Replace(field.Problem, ": is ", ": this is ", 1)
			f.Problem = field.Problem
		}
		return http.StatusBadRequest
	}
	f.Problem = sentence(status.Convert(err).Message())
	switch status.Code(err) {
	case codes.AlreadyExists:
		f.Problem, f.ID = "This form was confirmed before, with other values, and that change stands. To make a second change, review this one again.", newWriteID(f.now)
		return http.StatusConflict
	case codes.Aborted, codes.FailedPrecondition:
		return http.StatusConflict
	case codes.NotFound:
		return http.StatusNotFound
	case codes.PermissionDenied:
		return http.StatusForbidden
	case codes.ResourceExhausted:
		return http.StatusTooManyRequests
	}
	f.console.Log.Warn("a form of the console failed", "rpc", f.action.rpc, "actor", access.Actor(f.ctx), "cause", err)
	f.Unsure = !dryRun
	return http.StatusServiceUnavailable
}

// sentence gives one of the API's messages a capital and a full stop, and advice that suits a form.
func sentence(message string) string {
	message = strings.ReplaceAll(message, refusal.AnotherID, "start a new form")
	if message != "" && 'a' <= message[0] && message[0] <= 'z' {
		message = strings.ToUpper(message[:1]) + message[1:]
	}
	return strings.TrimSuffix(message, ".") + "."
}

func (f *form) onward() (links []choice) {
	if f.Tenant != "" {
		links = append(links, choice{Label: "Back to " + f.Tenant, Link: link("tenant", "tenant", f.Tenant)})
	}
	if f.caller.May("GET /console/changes") {
		links = append(links, choice{Label: "See it in Changes", Link: link("changes", "tenant", f.Tenant)})
	}
	if f.Result.Waits || f.Result.decided {
		links = append(links, choice{Label: "What waits for approval", Link: link("approvals")})
	}
	return links
}

func (f *form) field(name string) *field {
	if i := slices.IndexFunc(f.Fields, func(field field) bool { return field.Name == name }); i >= 0 {
		return &f.Fields[i]
	}
	return nil
}

// read passes a field's text to parse, unless that is empty, and adds how it was understood to the facts.
func (f *form) read(name string, parse func(typed string) (understood string, err error)) {
	field := f.field(name)
	if field == nil || field.Value == "" && field.Optional {
		return
	}
	understood, err := "", errors.New("this is needed")
	if field.Value != "" {
		understood, err = parse(field.Value)
	}
	if err != nil && f.fault == nil {
		f.fault = &policy.FieldError{Field: name, Problem: err.Error()}
	}
	f.Facts = append(f.Facts, fact{field.Label, understood})
}

func (f *form) text(name string) (text string) {
	f.read(name, func(typed string) (string, error) {
		text = typed
		return typed, nil
	})
	return text
}

// amount reads money in a currency, or with none a number of units.
func (f *form) amount(name, currency string) (amount string) {
	f.read(name, func(typed string) (_ string, err error) {
		if amount, err = readAmount(typed, currency); err != nil {
			return "", err
		}
		return moneyText(amount, currency)
	})
	return amount
}

// instant reads a time, and returns 0 for none. One such as "2 hours" counts from the review.
func (f *form) instant(name string) (at policy.Instant) {
	f.read(name, func(typed string) (_ string, err error) {
		at, err = readTime(typed, policy.Instant(f.AsOf).Time().In(f.tenantZone))
		return f.timeText(at), err
	})
	return at
}

func (f *form) timeText(at policy.Instant) string {
	if at >= policy.Forever {
		return "never"
	}
	return fmt.Sprintf("%s (%s)", at.Time().In(f.tenantZone).Format("Mon 2 Jan 2006, 15:04:05"), f.Zone)
}

package console

import (
	"context"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"os"

	"quotaledger/internal/access"
	"quotaledger/internal/tables"
)

// problem is an error with a page of its own.
type problem struct {
	Status        int
	Title, Advice string
}

func (p *problem) Error() string { return p.Title + ": " + p.Advice }

func badInput(format string, args ...any) error {
	return &problem{http.StatusBadRequest, "That cannot be looked up", fmt.Sprintf(format, args...)}
}

// seeOther is returned by a page whose answer is another page.
type seeOther string

func (s seeOther) Error() string { return "see " + string(s) }

type problemPage struct {
	*problem
	Cause string
	// Retry is the address to try again, where that might help.
	Retry string
	// Search is the form that had a wrong field, as it was filled in.
	Search template.HTML
}

func (c *console) notFound(w http.ResponseWriter, r *http.Request) {
	c.fail(w, r, &problem{http.StatusNotFound, "There is no such page", "Check the address, or start again from the first page."})
}

func (c *console) fail(w http.ResponseWriter, r *http.Request, err error) {
	if other, ok := errors.AsType[seeOther](err); ok {
		http.Redirect(w, r, string(other), http.StatusSeeOther)
		return
	}
	known, _ := errors.AsType[*problem](err)
	shown := problemPage{problem: known}
	if known == nil {
		if r.Context().Err() != nil {
			return // The visitor has gone.
		}
		c.Log.Warn("a page of the console failed", "path", r.URL.Path, "cause", err)
		shown.problem = storeProblem(err)
		// The cause names hosts and tables, which are no business of a tenant's.
		if caller := access.CallerOf(r.Context()); caller != nil && caller.Role != access.Tenant {
			shown.Cause = err.Error()
		}
	}
	if shown.Status >= http.StatusInternalServerError && r.Method == http.MethodGet {
		shown.Retry = r.URL.RequestURI()
	}
	c.render(w, r, shown.Status, "problem", shown)
}

func storeProblem(err error) *problem {
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) || tables.TooCostly(err) {
		return &problem{http.StatusGatewayTimeout, "The ledger took too long", "Choose a shorter span or name a tenant. If that fails too, a store may be down: `quotaledger status` says which."}
	}
	return &problem{http.StatusServiceUnavailable, "The ledger cannot be read", "Checks do not depend on the console, and enforcers keep what they cannot send yet. `quotaledger status` says which store is at fault."}
}

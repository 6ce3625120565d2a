// Package console serves the pages that support, finance and the person on call read. They are
// rendered on the server from the ledger's views, run no script, and load nothing from elsewhere.
package console

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"quotaledger/billing"
	"quotaledger/billing/export"
	"quotaledger/internal/access"
	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/release"
	"quotaledger/policy"
)

// Path is where the console is, on a node's HTTP port.
const Path = "/console/"

// Config is what the console reads and changes.
type Config struct {
	Store *clickhouse.Store
	// Follower feeds History.
	History  *policy.History
	Follower *release.Follower
	Releases *release.Log
	// Biller previews open periods.
	Biller *billing.Biller
	// Company is what exports say of whoever bills.
	Company export.Company
	// Key is an author's, and signs rollbacks. Without it the console changes nothing.
	Key   *release.Key
	Guard *access.Guard
	Log   *slog.Logger
}

type console struct {
	Config
	// turns has room for each page that may be reading the stores.
	turns chan struct{}
}

// Mount adds the console's routes.
func Mount(mux *access.Mux, config Config) {
	c := &console{Config: config, turns: make(chan struct{}, pagesAtOnce)}
	mux.RefusePage = c.refuse
	for pattern, handler := range map[string]http.HandlerFunc{
		"GET /{$}":               http.RedirectHandler(Path, http.StatusFound).ServeHTTP,
		"GET /console/":          c.notFound,
		"GET /console/style.css": asset,
		"GET /console/icon.svg":  asset,

		"POST /console/sign-in":      c.signIn,
		"POST /console/sign-out":     c.signOut,
		"GET /console/oidc/start":    c.startOIDC,
		"GET /console/oidc/callback": c.finishOIDC,

		"GET /console/{$}":       page(c, "overview", c.overview),
		"GET /console/tenants":   page(c, "tenants", c.tenants),
		"GET /console/tenant":    page(c, "tenant", c.tenant),
		"GET /console/statement": page(c, "statement", c.statement),
		"GET /console/calls":     page(c, "calls", c.calls),
		"GET /console/call":      page(c, "call", c.call),
		"GET /console/outages":   page(c, "outages", c.outages),
		"GET /console/releases":  page(c, "releases", c.releases),
		"GET /console/release":   page(c, "release", c.release),
		"GET /console/periods":   page(c, "periods", c.periods),
		"GET /console/period":    page(c, "period", c.period),
		"GET /console/regions":   page(c, "regions", c.regions),
		"GET /console/changes":   page(c, "changes", c.changes),
		"GET /console/export":    c.export,
		"POST /console/rollback": c.rollback,
	} {
		mux.Handle(pattern, handler)
	}
}

// page serves a template with what load reads.
func page[T any](c *console, name string, load func(*visit) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c.serve(w, r, pageWait, func(v *visit) error {
			content, err := load(v)
			if err == nil {
				c.render(w, r, http.StatusOK, name, content)
			}
			return err
		})
	}
}

// serve gives work a turn at the stores and a time limit, and shows its error as a page.
func (c *console) serve(w http.ResponseWriter, r *http.Request, limit time.Duration, work func(*visit) error) {
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	select {
	case c.turns <- struct{}{}:
		defer func() { <-c.turns }()
	case <-time.After(turnWait):
		c.fail(w, r, &problem{http.StatusServiceUnavailable, "The console is busy", "It is answering as many questions as it may at once. Try again in a moment."})
		return
	}
	v, err := newVisit(readOnly(ctx), r)
	if err == nil {
		err = work(v)
	}
	if err != nil {
		c.fail(w, r, err)
	}
}

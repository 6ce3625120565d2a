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
	// Kafka has turns of its own, so that a hung ClickHouse keeps nobody from rolling back.
	ledgerTurns, logTurns turns
	// downloadTurns bound the exports that are on disk.
	downloadTurns turns
}

func newConsole(config Config) *console {
	return &console{config, make(turns, pagesAtOnce), make(turns, pagesAtOnce), make(turns, downloadsAtOnce)}
}

// Mount adds the console's routes.
func Mount(mux *access.Mux, config Config) {
	c := newConsole(config)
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

		"GET /console/{$}":       page(c, c.ledgerTurns, "overview", c.overview),
		"GET /console/tenants":   page(c, c.ledgerTurns, "tenants", c.tenants),
		"GET /console/tenant":    page(c, c.ledgerTurns, "tenant", c.tenant),
		"GET /console/statement": page(c, c.ledgerTurns, "statement", c.statement),
		"GET /console/calls":     page(c, c.ledgerTurns, "calls", c.calls),
		"GET /console/call":      page(c, c.ledgerTurns, "call", c.call),
		"GET /console/outages":   page(c, c.ledgerTurns, "outages", c.outages),
		"GET /console/releases":  page(c, c.logTurns, "releases", c.releases),
		"GET /console/release":   page(c, c.logTurns, "release", c.release),
		"GET /console/periods":   page(c, c.ledgerTurns, "periods", c.periods),
		"GET /console/period":    page(c, c.ledgerTurns, "period", c.period),
		"GET /console/regions":   page(c, c.ledgerTurns, "regions", c.regions),
		"GET /console/changes":   page(c, c.ledgerTurns, "changes", c.changes),
		"GET /console/export":    c.export,
		"POST /console/rollback": c.rollback,
	} {
		mux.Handle(pattern, handler)
	}
}

// page serves a template with what load reads, in one of a store's turns.
func page[T any](c *console, store turns, name string, load func(*visit) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c.serve(w, r, store, pageWait, func(v *visit) error {
			content, err := load(v)
			if v.endTurn(); err == nil {
				c.render(w, r, http.StatusOK, name, content)
			}
			return err
		})
	}
}

// serve gives work a turn and a time limit, and shows its error as a page.
func (c *console) serve(w http.ResponseWriter, r *http.Request, store turns, limit time.Duration, work func(*visit) error) {
	ctx, cancel := context.WithTimeout(r.Context(), limit)
	defer cancel()
	v, err := newVisit(readOnly(ctx), r)
	if err == nil {
		v.endTurn, err = store.take(ctx, turnWait)
	}
	if err == nil {
		defer v.endTurn()
		err = work(v)
		v.endTurn()
	}
	if err != nil {
		c.fail(w, r, err)
	}
}

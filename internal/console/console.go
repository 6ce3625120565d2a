// Package console serves the pages for support, finance, tenants and the person on call. They are rendered on the
// server, run no script, and load nothing from elsewhere. Their forms call the backend API as the visitor.
package console

import (
	"log/slog"
	"net/http"
	"time"

	"google.golang.org/grpc"

	"quotaledger/billing"
	"quotaledger/billing/export"
	"quotaledger/internal/access"
	"quotaledger/internal/tables"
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
	// Key is an author's, and signs rollbacks. It may be nil.
	Key *release.Key
	// API is the backend API, behind its rules: a call is the visitor's, whom the context names. It always has Reports.
	API grpc.ClientConnInterface
	// CannotWrite says what the config needs before the API can change anything. It is empty if it needs nothing.
	CannotWrite string
	// NoRedis says that the config names no Redis.
	NoRedis bool
	// SecondPerson says that the config has `approvals`.
	SecondPerson bool
	Guard        *access.Guard
	Log          *slog.Logger
}

type console struct {
	Config
	tables tables.Tables
	// Kafka has permits of its own, so that a hung ClickHouse keeps nobody from rolling back.
	ledgerPermits, logPermits permits
	// downloadPermits bound the exports that are on disk.
	downloadPermits permits
	// formPermits are apart, so that slow pages keep nobody from blocking a key.
	formPermits permits
}

func newConsole(config Config) *console {
	return &console{
		Config: config, tables: tables.Of(config.Store).DrawingCredit(config.History),
		ledgerPermits: make(permits, pagesAtOnce), logPermits: make(permits, pagesAtOnce), downloadPermits: make(permits, downloadsAtOnce),
		formPermits: make(permits, pagesAtOnce),
	}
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

		"GET /console/sign-in":       c.showSignIn,
		"POST /console/sign-in":      c.signIn,
		"POST /console/sign-out":     c.signOut,
		"GET /console/oidc/start":    c.startOIDC,
		"GET /console/oidc/callback": c.finishOIDC,

		"GET /console/{$}":       page(c, c.ledgerPermits, "overview", c.overview),
		"GET /console/tenants":   page(c, c.ledgerPermits, "tenants", c.tenants),
		"GET /console/tenant":    page(c, c.ledgerPermits, "tenant", c.tenant),
		"GET /console/statement": page(c, c.ledgerPermits, "statement", c.statement),
		"GET /console/calls":     page(c, c.ledgerPermits, "calls", c.calls),
		"GET /console/call":      page(c, c.ledgerPermits, "call", c.call),
		"GET /console/outages":   page(c, c.ledgerPermits, "outages", c.outages),
		"GET /console/releases":  page(c, c.logPermits, "releases", c.releases),
		"GET /console/release":   page(c, c.logPermits, "release", c.release),
		"GET /console/periods":   page(c, c.ledgerPermits, "periods", c.periods),
		"GET /console/period":    page(c, c.ledgerPermits, "period", c.period),
		"GET /console/regions":   page(c, c.ledgerPermits, "regions", c.regions),
		"GET /console/changes":   page(c, c.ledgerPermits, "changes", c.changes),
		"GET /console/export":    c.export,
		"GET /console/approvals": page(c, c.formPermits, "approvals", c.approvals),
		"GET /console/act":       c.act,
		"POST /console/act":      c.act,
		"POST /console/rollback": c.rollback,
	} {
		mux.Handle(pattern, handler)
	}
}

// page serves a template with what load reads. It holds one of a store's permits while it loads,
// and none while a slow visitor takes the answer.
func page[T any](c *console, store permits, name string, load func(*visit) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var content T
		err := store.run(r, pageWait, func(v *visit) (err error) {
			if store == c.ledgerPermits {
				c.readCompleteness(v.ctx, v)
			}
			v.zone = c.zoneOf(v.caller)
			content, err = load(v)
			r = withCompleteness(r, v.ledger)
			return err
		})
		if err != nil {
			c.failPage(w, r, name, content, err)
			return
		}
		c.render(w, r, http.StatusOK, name, content)
	}
}

// serve runs work that writes its own answer, and shows its error as a page.
func (c *console) serve(w http.ResponseWriter, r *http.Request, store permits, limit time.Duration, work func(*visit) error) {
	if err := store.run(r, limit, work); err != nil {
		c.fail(w, r, err)
	}
}

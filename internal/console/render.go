package console

import (
	"bytes"
	"embed"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"quotaledger/internal/access"
	"quotaledger/internal/explain"
)

//go:embed assets pages
var files embed.FS

const contentPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

var functions = template.FuncMap{
	"link": link, "number": number, "count": count, "percent": percent, "money": moneyText, "when": when, "zone": time.UTC.String, "took": took,
	"quantity": quantity, "figure": figureOf, "anyCredited": anyCredited, "code": code, "join": strings.Join, "denial": explain.Denial,
}

// templates has each page, joined to the frame and the parts that pages share.
var templates = sync.OnceValue(func() map[string]*template.Template {
	shared := template.Must(template.New("frame").Funcs(functions).ParseFS(files, "pages/shared/*.html"))
	paths, _ := fs.Glob(files, "pages/*.html") // Only a malformed pattern fails.
	all := map[string]*template.Template{}
	for _, p := range paths {
		all[strings.TrimSuffix(path.Base(p), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, p))
	}
	return all
})

// draw writes one part of a page. It runs a copy of the page's templates, since their functions depend on the visitor's zone.
func draw(w io.Writer, page, part string, zone *time.Location, data any) error {
	own, err := templates()[page].Clone()
	if err != nil {
		return err
	}
	return own.Funcs(inZone(zone)).ExecuteTemplate(w, part, data)
}

// frame is what surrounds every page.
type frame struct {
	Caller  *access.Caller
	SignOut bool
	Menu    []choice
	Ledger  completeness
	Content any
}

// sections are the menu. The first of a section's pages is the one that it links to.
var sections = []struct {
	label string
	pages []string
}{
	{"Overview", []string{"overview"}},
	{"Tenants", []string{"tenants", "tenant", "statement"}},
	{"Calls", []string{"calls", "call"}},
	{"Outages", []string{"outages"}},
	{"Releases", []string{"releases", "release"}},
	{"Periods", []string{"periods", "period"}},
	{"Approvals", []string{"approvals"}},
	{"Regions", []string{"regions"}},
	{"Changes", []string{"changes"}},
}

func menu(caller *access.Caller, current string) []choice {
	var items []choice
	for _, s := range sections {
		item := choice{Label: s.label, Link: link(s.pages[0], "tenant", caller.Tenant), Chosen: slices.Contains(s.pages, current)}
		switch {
		case s.pages[0] == "overview" && caller.May("GET /console/tenants"):
			item.Link = Path
		case s.pages[0] == "tenants" && caller.Role == access.Tenant:
			item.Label, item.Link = "Usage", link("tenant", "tenant", caller.Tenant)
		case !caller.May("GET " + Path + s.pages[0]), s.pages[0] == "approvals" && !caller.MayCall(listApprovals):
			continue
		}
		items = append(items, item)
	}
	return items
}

func (c *console) render(w http.ResponseWriter, r *http.Request, status int, name string, content any) {
	f := frame{Caller: access.CallerOf(r.Context()), SignOut: c.Guard.HasSession(r), Ledger: completenessFor(r, status), Content: content}
	if f.Caller != nil {
		f.Menu = menu(f.Caller, name)
	}
	// The page is buffered, because after an error half a table would pass for the whole answer.
	var html bytes.Buffer
	if err := draw(&html, name, "frame", c.zoneOf(f.Caller), f); err != nil {
		c.Log.Error("a page of the console cannot be drawn", "page", name, "cause", err)
		http.Error(w, "This page cannot be drawn. The server's log says why.", http.StatusInternalServerError)
		return
	}
	protect(w.Header())
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = w.Write(labelCells(html.Bytes())) // A visitor who has gone needs no answer.
}

func protect(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

func asset(w http.ResponseWriter, r *http.Request) {
	protect(w.Header())
	w.Header().Set("Cache-Control", "max-age=300")
	http.ServeFileFS(w, r, files, "assets/"+path.Base(r.URL.Path))
}

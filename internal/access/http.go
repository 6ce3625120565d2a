package access

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Mux is an http.ServeMux that puts each route behind its rule.
type Mux struct {
	// RefusePage answers, in place of JSON, when a page of the console is refused.
	RefusePage func(w http.ResponseWriter, r *http.Request, status int, cause error)

	guard   *Guard
	routes  http.ServeMux
	missing []error
}

// NewMux returns a mux with no routes.
func (g *Guard) NewMux() *Mux { return &Mux{guard: g} }

// Handle adds a route. One with no rule is left out, and Handler reports it.
func (m *Mux) Handle(pattern string, handler http.Handler) {
	rule, ok := routes[pattern]
	if !ok {
		m.missing = append(m.missing, fmt.Errorf("the route %q has no access rule", pattern))
		return
	}
	m.routes.Handle(pattern, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := m.guard.admitRequest(rule, r)
		if rule.page || rule.named {
			r = r.WithContext(WithCaller(r.Context(), caller))
		}
		if err == nil {
			handler.ServeHTTP(w, r)
			return
		}
		status := http.StatusForbidden
		if errors.Is(err, errAnonymous) {
			status = http.StatusUnauthorized
			w.Header().Set("WWW-Authenticate", `Bearer realm="quotaledger"`)
		}
		switch {
		case !rule.page:
			m.guard.refused(doorHTTP, reasonOf(err), pattern, r.RemoteAddr, err)
		// Every visit to the console starts with no credentials.
		case status == http.StatusForbidden || tokenOf(r) != "":
			m.guard.refused(doorConsole, reasonOf(err), pattern, r.RemoteAddr, err)
		}
		if rule.page && m.RefusePage != nil {
			m.RefusePage(w, r, status, err)
		} else {
			refuse(w, status, err)
		}
	}))
}

// Handler returns the routes, or an error if one had no rule.
func (m *Mux) Handler() (http.Handler, error) { return &m.routes, errors.Join(m.missing...) }

// admitRequest returns the caller if it is known, admitted or not.
func (g *Guard) admitRequest(rule rule, r *http.Request) (*Caller, error) {
	if rule.public && !rule.page {
		return nil, nil
	}
	if err := checkSite(rule, r); err != nil {
		return nil, err
	}
	if g.open() {
		if err := g.checkHost(r); err != nil {
			return nil, err
		}
		if !rule.heedsMinted() || !isMinted(tokenOf(r)) {
			return &anyone, nil
		}
	}
	token := tokenOf(r)
	caller := g.identify(token, r.TLS)
	if rule.page && token == "" {
		if !rule.public && g.HasSession(r) {
			g.signOuts.catchUp(r.Context())
		}
		caller = cmp.Or(g.signedIn(r, time.Now()), caller)
	}
	var tenant string
	if rule.ownTenant {
		switch named := r.URL.Query()["tenant"]; {
		case rule.page && caller != nil && strings.Join(named, "") == "":
			tenant = caller.Tenant // The console shows a tenant its own pages.
		case rule.tenantInBody && caller != nil:
			tenant = caller.Tenant
		case len(named) == 1:
			tenant = named[0]
		}
	}
	return caller, rule.admit(caller, tenant)
}

func tokenOf(r *http.Request) string {
	// A gateway that passes on its client's Authorization header sends its own token in the other.
	return cmp.Or(r.Header.Get("Quotaledger-Token"), bearer(r.Header.Get("Authorization")))
}

var crossOrigin http.CrossOriginProtection

// checkSite refuses a change that a page from another site had a browser ask for.
func checkSite(rule rule, r *http.Request) error {
	if rule.forwarded {
		// A page cannot set this header without our consent, so a gateway set it, and the browser's
		// headers beside it are about the gateway's site.
		if r.Header.Get("X-Forwarded-Method") != "" {
			return nil
		}
		r = &http.Request{Method: http.MethodPost, Host: r.Host, URL: r.URL, Header: r.Header}
	}
	if crossOrigin.Check(r) != nil {
		return errors.New("a page from another site may not make changes here")
	}
	return nil
}

// checkHost defeats DNS rebinding. A page that has pointed its own name at loopback counts as the
// same site, but it still sends that name. Off loopback any name may be right, unless the config lists them.
func (g *Guard) checkHost(r *http.Request) error {
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr); ok && !local.IP.IsLoopback() && len(g.config.Hosts) == 0 {
		return nil
	}
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	_, notAnAddress := netip.ParseAddr(host)
	listed := slices.ContainsFunc(g.config.Hosts, func(name string) bool { return strings.EqualFold(name, host) })
	if notAnAddress == nil || listed || host == "localhost" || strings.HasSuffix(host, ".localhost") {
		return nil
	}
	return fmt.Errorf("the Host header says %q; send localhost or an IP address, or list that name under `hosts` in the config", host)
}

func refuse(w http.ResponseWriter, status int, err error) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(struct { // A client that has gone needs no answer.
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{http.StatusText(status), status, err.Error()})
}

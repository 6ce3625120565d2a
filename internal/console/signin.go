package console

import (
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"quotaledger/internal/access"
)

const (
	maxFormBytes = 16 << 10
	// maxNextBytes lets the address fit in a cookie.
	maxNextBytes = 1500
)

type signInPage struct {
	access.Ways
	Next    string
	Refusal error
}

// refuse answers for the guard.
func (c *console) refuse(w http.ResponseWriter, r *http.Request, status int, cause error) {
	if status != http.StatusUnauthorized {
		c.fail(w, r, &problem{status, "This is not open to you", cause.Error() + "."})
		return
	}
	next := Path
	if r.Method == http.MethodGet {
		next = r.URL.RequestURI()
	}
	c.askToSignIn(w, r, next, nil)
}

func (c *console) askToSignIn(w http.ResponseWriter, r *http.Request, next string, refusal error) {
	c.render(w, r, http.StatusUnauthorized, "signin", signInPage{c.Guard.Ways(), ownPage(next), refusal})
}

// ownPage returns an address if it is one of the console's, so that a sign-in never leads elsewhere.
func ownPage(address string) string {
	u, err := url.Parse(address)
	if err != nil || len(address) > maxNextBytes || !strings.HasPrefix(address, Path) || path.Dir(u.Path)+"/" != Path || strings.ContainsAny(u.Path, `\.`) {
		return Path
	}
	return address
}

// showSignIn sends on whoever needs no sign-in. A person known by a certificate may still want to use a token.
func (c *console) showSignIn(w http.ResponseWriter, r *http.Request) {
	next, ways := ownPage(r.URL.Query().Get("next")), c.Guard.Ways()
	if ways == (access.Ways{}) && access.CallerOf(r.Context()) != nil {
		http.Redirect(w, r, next, http.StatusSeeOther)
		return
	}
	c.render(w, r, http.StatusOK, "signin", signInPage{Ways: ways, Next: next})
}

func (c *console) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	err := errors.New("that is too long for a token")
	if r.ParseForm() == nil {
		err = c.Guard.SignIn(w, r, r.PostForm.Get("token"))
	}
	c.welcome(w, r, r.PostForm.Get("next"), err)
}

func (c *console) startOIDC(w http.ResponseWriter, r *http.Request) {
	next := ownPage(r.URL.Query().Get("next"))
	provider, err := c.Guard.StartOIDC(w, r, next)
	if err != nil {
		c.askToSignIn(w, r, next, err)
		return
	}
	protect(w.Header())
	http.Redirect(w, r, provider, http.StatusSeeOther)
}

func (c *console) finishOIDC(w http.ResponseWriter, r *http.Request) {
	next, err := c.Guard.FinishOIDC(w, r)
	c.welcome(w, r, next, err)
}

func (c *console) welcome(w http.ResponseWriter, r *http.Request, next string, refusal error) {
	if refusal != nil {
		c.askToSignIn(w, r, next, refusal)
		return
	}
	protect(w.Header())
	http.Redirect(w, r, ownPage(next), http.StatusSeeOther)
}

func (c *console) signOut(w http.ResponseWriter, r *http.Request) {
	if err := c.Guard.SignOut(w, r); err != nil {
		c.Log.Warn("a sign-out could not be recorded, and so far holds at this console only", "cause", err)
		c.render(w, r.WithContext(access.WithCaller(r.Context(), nil)), http.StatusServiceUnavailable, "signout", access.SessionLife.Hours())
		return
	}
	http.Redirect(w, r, Path, http.StatusSeeOther)
}

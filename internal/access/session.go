package access

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	sessionCookie = "quotaledger_session"
	// SessionLife is how long a sign-in lasts at most.
	SessionLife = 8 * time.Hour

	minSessionKeyLength = 16
)

// session names the token or the grant that a person signed in with, so that removing that from the config ends it.
type session struct {
	TokenSHA256 []byte `json:"token_sha256,omitempty"`
	// Minted is checked again on each page, so the session ends with the token.
	Minted string `json:"minted,omitempty"`

	Grant  Grant  `json:"grant,omitzero"`
	Name   string `json:"name,omitempty"`
	Tenant string `json:"tenant,omitempty"`
}

// Ways says how a person can sign in. A server with neither asks nobody to, or only for certificates.
type Ways struct{ Token, OIDC bool }

// Ways returns the ways that the config allows.
func (g *Guard) Ways() Ways {
	return Ways{Token: len(g.lists.Load().byToken) > 0, OIDC: g.provider != nil}
}

// SignIn starts a session for the holder of a token. A token of the config is not kept in the browser.
func (g *Guard) SignIn(w http.ResponseWriter, r *http.Request, token string) error {
	token = strings.TrimSpace(token)
	switch caller := g.identify(token, nil); {
	case caller == nil:
		return g.refuseSignIn(r, unauthenticated, errors.New("that token is not known here"))
	case !slices.Contains(people, caller.Role):
		return g.refuseSignIn(r, forbidden, fmt.Errorf("that token has the role %s, and the console needs one of %v", caller.Role, people))
	default:
		g.log.Info("signed in to the console", "name", caller.Name, "role", caller.Role)
	}
	if isMinted(token) {
		return setCookie(g, w, r, sessionCookie, session{Minted: token}, SessionLife)
	}
	digest := sha256.Sum256([]byte(token))
	return setCookie(g, w, r, sessionCookie, session{TokenSHA256: digest[:]}, SessionLife)
}

func (g *Guard) refuseSignIn(r *http.Request, reason string, cause error) error {
	g.refused(doorConsole, reason, r.Pattern, r.RemoteAddr, cause)
	return cause
}

// SignOut removes the session from the browser, and ends it for every copy of its cookie. After an error it has ended
// at this console only, which keeps trying to tell the others.
func (g *Guard) SignOut(w http.ResponseWriter, r *http.Request) error {
	http.SetCookie(w, g.cookie(r, sessionCookie, "", -time.Second))
	// It is ended even if its caller is not listed now, since a reload may bring the caller back.
	cookie, ok := readCookie[session](g, r, sessionCookie, time.Now())
	if !ok {
		return nil
	}
	return g.signOuts.end(r.Context(), cookie.signOut())
}

// HasSession reports whether the request comes from someone who can sign out.
func (g *Guard) HasSession(r *http.Request) bool { return g.signedIn(r, time.Now()) != nil }

func (g *Guard) signedIn(r *http.Request, now time.Time) *Caller {
	cookie, ok := readCookie[session](g, r, sessionCookie, now)
	switch s, lists := cookie.Value, g.lists.Load(); {
	case !ok || g.signOuts.has(cookie.signOut()):
		return nil
	case s.Minted != "":
		return g.mintedCaller(s.Minted, now)
	case len(s.TokenSHA256) == sha256.Size:
		return lists.byToken[[sha256.Size]byte(s.TokenSHA256)]
	case slices.Contains(lists.grants, s.Grant):
		return &Caller{Name: s.Name, Role: s.Grant.Role, Tenant: s.Tenant, MovesMoney: s.Grant.MovesMoney}
	}
	return nil
}

func newSeal(key string) (cipher.AEAD, error) {
	if key == "" {
		key = rand.Text()
	}
	if len(key) < minSessionKeyLength {
		return nil, fmt.Errorf("session_key needs at least %d random characters", minSessionKeyLength)
	}
	digest := sha256.Sum256([]byte(key))
	block, err := aes.NewCipher(digest[:])
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// sealed is a cookie's content. It holds its own expiry, because a client can keep sending a cookie past its Max-Age.
type sealed[T any] struct {
	Value   T         `json:"value"`
	Expires time.Time `json:"expires"`
	// digest is of the sealed bytes, which are new at each sign-in, and not of their text, which can be spelt in several ways.
	digest [sha256.Size]byte
}

func (s sealed[T]) signOut() SignOut { return SignOut{hex.EncodeToString(s.digest[:]), s.Expires} }

func setCookie[T any](g *Guard, w http.ResponseWriter, r *http.Request, name string, value T, life time.Duration) error {
	plain, err := json.Marshal(sealed[T]{Value: value, Expires: time.Now().Add(life)})
	if err != nil {
		return err
	}
	// The name is sealed in, so that one kind of cookie cannot pass for another.
	text := base64.RawURLEncoding.EncodeToString(g.cookies.Seal(nil, nil, plain, []byte(name)))
	http.SetCookie(w, g.cookie(r, name, text, life))
	return nil
}

func readCookie[T any](g *Guard, r *http.Request, name string, now time.Time) (content sealed[T], ok bool) {
	cookie, err := r.Cookie(name)
	if err != nil {
		return content, false
	}
	raw, err := base64.RawURLEncoding.DecodeString(cookie.Value)
	if content.digest = sha256.Sum256(raw); err == nil {
		raw, err = g.cookies.Open(nil, nil, raw, []byte(name))
	}
	return content, err == nil && json.Unmarshal(raw, &content) == nil && now.Before(content.Expires)
}

func (g *Guard) cookie(r *http.Request, name, value string, life time.Duration) *http.Cookie {
	return &http.Cookie{
		Name: name, Value: value, Path: "/console", MaxAge: int(life.Seconds()), HttpOnly: true,
		// Not Strict: a link in an alert, and the way back from the provider, come from other sites.
		SameSite: http.SameSiteLaxMode,
		// Behind a proxy that ends TLS, the request's Origin or the redirect URL shows that the browser uses HTTPS.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:") || strings.HasPrefix(g.config.OIDC.RedirectURL, "https:"),
	}
}

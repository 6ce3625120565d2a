package e2e

import (
	"crypto/tls"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"slices"
	"strings"
	"testing"
)

// person has cookies of their own, and perhaps a token or a certificate.
type person struct {
	t      *testing.T
	client *http.Client
	token  string
}

func newPerson(t *testing.T, secure *tls.Config) *person {
	jar, err := cookiejar.New(nil)
	must(t, err)
	return &person{t: t, client: &http.Client{Jar: jar, Timeout: waitLimit, Transport: &http.Transport{TLSClientConfig: secure}}}
}

// visit gets a page, or posts a form to it, and follows redirects.
func (p *person) visit(address string, form url.Values) (status int, page string) {
	p.t.Helper()
	method := http.MethodGet
	if form != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(p.t.Context(), method, address, strings.NewReader(form.Encode()))
	must(p.t, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if p.token != "" {
		request.Header.Set("Authorization", "Bearer "+p.token)
	}
	return answerTo(p.t, p.client, request)
}

func answerTo(t *testing.T, client *http.Client, request *http.Request) (status int, body string) {
	t.Helper()
	response, err := client.Do(request)
	must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

func (p *person) expect(address string, form url.Values, want int, wanted ...string) string {
	p.t.Helper()
	status, page := p.visit(address, form)
	if text := words(page); status != want || slices.ContainsFunc(wanted, func(w string) bool { return !strings.Contains(text, w) }) {
		p.t.Errorf("%s: want %d and %q, got %d and:\n%s", address, want, wanted, status, text)
	}
	return page
}

func (p *person) await(address string, want int, wanted string) {
	p.t.Helper()
	eventually(p.t, address+" answers with "+http.StatusText(want)+" and "+wanted, func() bool {
		status, page := p.visit(address, nil)
		return status == want && strings.Contains(page, wanted)
	})
}

package signouts

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"quotaledger/internal/access"
	"quotaledger/internal/loop"
	"quotaledger/ledger/kafka"
	"quotaledger/test/storetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// console has one page, behind a guard.
type console struct {
	*access.Guard
	topic *Topic
	job   loop.Job
	pages http.Handler
}

func with(cookie string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/console/tenants", nil)
	r.Header.Set("Cookie", cookie)
	return r
}

func (c console) admits(cookie string) bool {
	w := httptest.NewRecorder()
	c.pages.ServeHTTP(w, with(cookie))
	return w.Code != http.StatusUnauthorized
}

func TestASignOutHoldsAtEveryConsole(t *testing.T) {
	brokers := storetest.Kafka(t)
	connect := func() *kafka.Log {
		log, err := kafka.Open(t.Context(), kafka.Config{Brokers: brokers.Brokers, Prefix: brokers.Prefix, Partitions: 1})
		must(t, err)
		t.Cleanup(log.Close)
		return log
	}
	ann := access.Caller{Name: "ann", Role: access.Operator}
	token, err := ann.NewToken()
	must(t, err)
	start := func() (c console) {
		c.Guard, err = access.New(access.Config{Callers: []access.Caller{ann}, SessionKey: strings.Repeat("k", 16)}, slog.New(slog.DiscardHandler))
		must(t, err)
		c.topic = New(connect())
		c.job = c.ShareSignOuts(t.Context(), c.topic)
		mux := c.NewMux()
		mux.Handle("GET /console/tenants", http.NotFoundHandler())
		c.pages, err = mux.Handler()
		must(t, err)
		return c
	}
	a, b := start(), start()
	signIn := func() string {
		w := httptest.NewRecorder()
		must(t, a.SignIn(w, with(""), token))
		cookie, _, _ := strings.Cut(w.Header().Get("Set-Cookie"), ";")
		return cookie
	}
	ended, kept := signIn(), signIn()
	must(t, a.topic.log.Write(t.Context(), kafka.SignOuts, "", [][]byte{[]byte("junk"), nil}))
	if !b.admits(ended) {
		t.Fatal("a session is not known to another console")
	}
	must(t, a.SignOut(httptest.NewRecorder(), with(ended)))
	for i, c := range []console{a, b, start()} {
		if c.admits(ended) || !c.admits(kept) {
			t.Errorf("console %d admits the ended session: %v, and the other: %v", i, c.admits(ended), c.admits(kept))
		}
	}

	// Without Kafka a sign-out holds where it was made, and is recorded later, even in a topic that was made anew.
	ended = signIn()
	a.topic.log.Close()
	if a.SignOut(httptest.NewRecorder(), with(ended)) == nil || a.admits(ended) || !a.admits(kept) || !a.SignOutsUnshared() {
		t.Error("a sign-out without Kafka was not reported, or does not hold at its own console")
	}
	a.topic.log = connect()
	_, err = kadm.NewClient(a.topic.log.Client()).DeleteTopic(t.Context(), a.topic.log.Config().Topic(kafka.SignOuts))
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for a.job.Pass(ctx) != nil || b.job.Pass(ctx) != nil {
		must(t, ctx.Err())
	}
	if b.admits(ended) || a.SignOutsUnshared() {
		t.Error("the sign-out was not recorded once Kafka was back")
	}
}

//go:build real

package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"quotaledger/internal/access"
	"quotaledger/test/servers"
	"quotaledger/test/storetest"
)

// manualACLs returns the rights in the manual's table, by principal. Each is an operation, a kind of resource and a name.
func manualACLs(t *testing.T) map[string][][3]string {
	text, err := os.ReadFile("../../docs/kafka.md")
	must(t, err)
	_, table, _ := strings.Cut(string(text), "## ACLs")
	acls := map[string][][3]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| (every one|`\\w+`) \\|(.*)\\|(.*)\\|(.*)\\|$").FindAllStringSubmatch(table, -1) {
		who := strings.Trim(row[1], "`")
		for i, operation := range []string{"Read", "Write"} {
			for _, topic := range regexp.MustCompile(`\w+`).FindAllString(row[2+i], -1) {
				acls[who] = append(acls[who], [3]string{operation, "topic", topic})
			}
		}
		for _, other := range regexp.MustCompile("`(\\w+)` on ([a-z ]+) `(.*?)`").FindAllStringSubmatch(row[4], -1) {
			acls[who] = append(acls[who], [3]string(other[1:]))
		}
	}
	return acls
}

func grant(t *testing.T, admin *kadm.Client, prefix, who string, acls [][3]string) {
	for _, acl := range acls {
		operation, err := kmsg.ParseACLOperation(acl[0])
		must(t, err)
		name, prefixed := strings.CutSuffix(prefix+"."+acl[2], "*")
		b := kadm.NewACLs().Allow("User:" + who).AllowHosts().Operations(operation).ResourcePatternType(kadm.ACLPatternLiteral)
		if prefixed {
			b.ResourcePatternType(kadm.ACLPatternPrefixed)
		}
		map[string]func(...string) *kadm.ACLBuilder{"topic": b.Topics, "group": b.Groups, "transactional id": b.TransactionalIDs}[acl[1]](name)
		created, err := admin.CreateACLs(t.Context(), b)
		must(t, err)
		must(t, created[0].Err)
	}
}

func TestEachRoleWorksWithTheManualsACLsAndAnOAuthToken(t *testing.T) {
	t.Parallel()
	guarded := freeAddr(t)
	broker, err := servers.StartGuardedKafka(t.TempDir(), guarded)
	must(t, err)
	t.Cleanup(broker.Kill)
	// The issuer makes each client's id the subject of its token. It also stands for a webhook.
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _, _ := r.BasicAuth()
		encode := base64.RawURLEncoding.EncodeToString
		claims := fmt.Appendf(nil, `{"sub": %q, "exp": %d}`, id, time.Now().Add(time.Hour).Unix())
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"access_token": "%s.%s.", "expires_in": 3600}`, encode([]byte(`{"alg": "none"}`)), encode(claims))
	}))
	t.Cleanup(issuer.Close)

	// dev makes the keys and publishes the policy, with every right.
	s := newSystem(t, stores{kafka: &storetest.KafkaStore{Brokers: broker.Brokers(), Prefix: "ql"}})
	s.dev.start()
	s.dev.stop()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Brokers()...))
	must(t, err)
	defer client.Close()
	admin, acls := kadm.NewClient(client), manualACLs(t)
	_, err = admin.DeleteTopic(t.Context(), "ql.deliveries")
	must(t, err)
	roles := []string{"recorder", "reconciler", "biller", "signup", "api", "console", "enforcer"}
	grant(t, admin, "ql", "nobody", acls["every one"])
	for _, who := range append(roles, "commands") {
		grant(t, admin, "ql", who, slices.Concat(acls["every one"], acls[who]))
	}

	const hook, sasl = "QUOTALEDGER_BILLING_WEBHOOKS_0_", "QUOTALEDGER_KAFKA_SASL_"
	common := slices.Concat(s.env, []string{
		hook + "NAME=erp", hook + "URL=" + issuer.URL, hook + "TYPES=period.closed", hook + "SECRETS=whsec_" + strings.Repeat("test", 8),
		"QUOTALEDGER_KAFKA=" + guarded, sasl + "MECHANISM=OAUTHBEARER", sasl + "TOKEN_URL=" + issuer.URL, sasl + "PASSWORD=test",
	})
	as := func(who string) { s.env = append(slices.Clone(common), sasl+"USER="+who) }
	processes := map[string]*process{}
	for _, role := range roles {
		as(role)
		processes[role] = s.newProcess(role, "serve", "--role", role, "--config", s.config())
		processes[role].start()
	}
	processes["enforcer"].awaitHealthy()

	as("commands")
	usage := filepath.Join(s.dir, "usage.csv")
	must(t, os.WriteFile(usage, []byte("time,tenant,units\n"+monthsAgo(1).Format(time.RFC3339)+",globex,150\n"), 0o600))
	s.run("import", usage).expect(0)
	s.run("tenant", "set", "initech", "--plan", "daily").expect(0)
	equal(t, "allowed", processes["enforcer"].check(t, &request{Tenant: "acme"}).GetAllowed(), true)
	s.awaitRows("SELECT DISTINCT state FROM deliveries", "('delivered')")
	s.awaitRows("SELECT count() FROM decisions", "(1)")
	s.awaitRows("SELECT plan FROM tenants WHERE tenant = 'initech'", "('daily')")
	events := fmt.Appendf(nil, `[{"id": "job", "time": %d, "tenant": "acme"}, {"id": "bad"}]`, time.Now().Unix())
	must(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "ql.events", Value: events}).FirstErr())
	s.awaitRows("SELECT id FROM imported_usage WHERE actor = 'kafka'", "('job')")
	s.awaitRows("SELECT topic FROM set_aside", "('ql.events')")
	printed := s.awaitStatus() + s.run("verify", "--wait", waitLimit.String()).expect(0).stdout
	for _, p := range processes {
		printed += p.output()
	}
	if strings.Contains(printed, "AUTHORIZATION_FAILED") {
		t.Error("something was denied:\n" + printed)
	}

	// A console with no right on sign_outs, as after an upgrade, starts and says what it could not do.
	ann := access.Caller{Name: "ann", Role: access.Operator}
	token, err := ann.NewToken()
	must(t, err)
	for _, c := range []struct {
		who, says, unshared string
		status              int
	}{{"console", "Sign in", "0", http.StatusUnauthorized}, {"nobody", "could not be recorded", "1", http.StatusServiceUnavailable}} {
		as(c.who)
		s.env = append(s.env, "QUOTALEDGER_SESSION_KEY="+strings.Repeat("test", 8),
			"QUOTALEDGER_CALLERS_0_NAME=ann", "QUOTALEDGER_CALLERS_0_ROLE=operator", "QUOTALEDGER_CALLERS_0_TOKEN_SHA256="+ann.TokenSHA256)
		p, browser := s.newProcess("as-"+c.who, "serve", "--role", "console", "--config", s.config()), newPerson(t, nil)
		p.start()
		console := "http://" + p.http + "/console/"
		browser.expect(console+"sign-in", url.Values{"token": {token}, "next": {"/console/releases"}}, http.StatusOK, "ann, operator")
		browser.expect(console+"sign-out", url.Values{}, c.status, c.says)
		browser.token = token
		browser.await("http://"+p.http+"/metrics", http.StatusOK, "\nquotaledger_console_sign_outs_unshared "+c.unshared)
	}

	as("nobody")
	s.run("serve", "--role", "enforcer,recorder,biller", "--data", t.TempDir(), "--grpc", freeAddr(t), "--http", freeAddr(t)).expect(1,
		"Write on topic ql.entries", "Read on topic ql.billing", "Read on group ql.recorder.", "Read on group ql.sink.erp", "Write on transactional id ql.billing.biller")
	as("stranger")
	s.run("serve", "--role", "signup", "--grpc", freeAddr(t), "--http", freeAddr(t)).expect(1, "Describe on topic ql.releases", "Write on topic ql.tenants")
}

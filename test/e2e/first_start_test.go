//go:build real

package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"quotaledger/test/servers"
)

// bearer is a call with one of the tokens that init wrote.
const bearer = `curl -f -H "Authorization: Bearer $(cat prod/secrets/tokens/%s)" %s`

// firstStart is a reader of "First start" in the manual, whose shell remembers what it has exported.
type firstStart struct {
	*reader
	exported string
	servers  []*servers.Process
}

func TestTheFirstStartWorksAsWritten(t *testing.T) {
	t.Parallel()
	s, r := newSystem(t, stores{}), &firstStart{reader: newReader(t)}
	r.env = append(r.env, s.env...)
	r.read("redis://127.0.0.1:6379", s.redis)
	r.read("127.0.0.1:9092", strings.Join(s.kafka.Brokers, ","))
	r.read("clickhouse://127.0.0.1:9000/quotaledger", "'"+s.clickHouse+"'")
	addresses := ""
	for i, flag := range []string{"http", "grpc", "api-http", "api-grpc", "console-http", "ledger-http"} {
		address := freeAddr(t)
		r.read(fmt.Sprint("127.0.0.1:", 8080+i), address)
		addresses += " --" + flag + " " + address
	}
	r.read("quotaledger init prod", "quotaledger init prod"+addresses)

	_, page, _ := strings.Cut(readFile(t, "docs/deploying.md"), "\n## First start\n")
	page, _, _ = strings.Cut(page, "\n## ")
	var printed string
	for _, block := range fenced.FindAllStringSubmatch(page, -1) {
		for command := range strings.Lines(block[2]) {
			if printed += r.typeIn(command); strings.Contains(command, "/v1/tenants") {
				r.awaitTenant("127.0.0.1:8080", "acme")
			}
		}
	}
	for _, want := range []string{"Published version 1", ", proven", ", ready", `"plan":"free"`, `"allowed":true`, "differences 0", `quotaledger_decisions_total{door="json",reason="ok"} 1`} {
		if !strings.Contains(printed, want) {
			t.Fatalf("%q is not in what the commands printed:\n%s", want, printed)
		}
	}
	s.expectRows("SELECT tenant, plan, allowed, degraded FROM decisions", "('acme','free',true,false)")

	console := regexp.MustCompile(`<(http://\S+)>`).FindStringSubmatch(page)[1]
	for _, person := range []string{"operator", "support", "finance-1", "finance-2"} {
		r.shell(`rm -f cookies; curl -f -c cookies -d "token=$(cat prod/secrets/tokens/` + person + `)" ` + console + "sign-in").expect(0)
		r.shell("curl -f -b cookies "+console+"calls?outcome=all").expect(0, person, "acme")
	}
	for _, port := range []string{"8082", "8084", "8085"} {
		r.shell(fmt.Sprintf(bearer, "metrics", "http://127.0.0.1:"+port+"/metrics")).expect(0, "quotaledger_access_refusals_total")
	}
	r.shell(fmt.Sprintf(bearer, "backend", `http://127.0.0.1:8082/v1/adjustments -d '{"tenant": "acme", "id": "big", "reason": "a test", "limit": "monthly", "grant": "2000000"}'`)).expect(0, "pending")
	r.shell(fmt.Sprintf(bearer, "metrics", "http://127.0.0.1:8082/metrics")).expect(0, "\nquotaledger_approvals_waiting 1\n")

	// What init printed starts the same servers as the page does, and its other commands work from any folder.
	for _, match := range regexp.MustCompile(`(?m)^  (quotaledger (\w+) .*)`).FindAllStringSubmatch(printed, -1) {
		if command := match[1]; match[2] == "serve" {
			equal(t, "the page has "+command, strings.Contains(page, strings.ReplaceAll(command, r.dir+"/", "")+"\n"), true)
		} else {
			r.shell(r.exported + "cd /\n" + command).expect(0)
		}
	}

	// The same files serve the Helm chart.
	for _, server := range r.servers {
		server.Stop()
		equal(t, "exit status after SIGTERM", server.Wait(), 0)
	}
	pods := chartOfInit(t, r.path("prod/config.yaml")).start(s, func(secret string) string {
		return r.path("prod/secrets/" + strings.TrimPrefix(secret, "quotaledger-"))
	})
	r.shell(fmt.Sprintf(bearer, "signup", pods["api"].http+`/v1/tenants -d '{"tenant": "globex", "plan": "pro"}'`)).expect(0)
	r.awaitTenant(pods["enforcer"].http, "globex")
	r.shell(fmt.Sprintf(bearer, "gateway", pods["enforcer"].http+`/v1/check -d '{"tenant": "globex"}'`)).expect(0, `"allowed":true`)
	s.awaitRows("SELECT plan FROM decisions WHERE tenant = 'globex'", "('pro')")
	r.shell(fmt.Sprintf(bearer, "support", pods["console"].http+"/console/calls?outcome=all")).expect(0, "globex")
}

// awaitTenant stands for the moment that a person takes to type the next command, in which an enforcer hears of a sign-up.
func (r *firstStart) awaitTenant(enforcer, tenant string) {
	r.t.Helper()
	eventually(r.t, "the enforcer knows "+tenant, func() bool {
		return strings.Contains(r.shell(fmt.Sprintf(bearer, "gateway", enforcer+"/v1/usage?tenant="+tenant)).stdout, "monthly")
	})
}

// typeIn runs one line, and returns what it printed. A server is left running, once it has said that it listens.
func (r *firstStart) typeIn(command string) string {
	r.t.Helper()
	switch {
	case strings.HasPrefix(command, "export "):
		r.exported += strings.ReplaceAll(command, "$PWD", r.dir)
	case strings.HasPrefix(command, "quotaledger serve "):
		server := &servers.Process{
			Args: []string{"/bin/sh", "-ec", `cd "$0"` + "\n" + r.exported + "exec " + command, r.dir},
			Env:  r.env, Log: r.path(fmt.Sprint("server", len(r.servers), ".log")),
		}
		server.Ready = func() error {
			if log, _ := os.ReadFile(server.Log); !strings.Contains(string(log), "listening") {
				return errors.New("it does not listen")
			}
			return nil
		}
		r.t.Cleanup(func() {
			if server.Kill(); r.t.Failed() {
				r.t.Logf("the log of %s ends with:\n%s", command, server.Tail())
			}
		})
		must(r.t, server.Start())
		r.servers = append(r.servers, server)
	default:
		ended := r.shell(r.exported + command).expect(0)
		return ended.stdout + ended.stderr
	}
	return ""
}

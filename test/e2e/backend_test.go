package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"quotaledger/test/storetest"
)

// TestTheBackendAPIWorksAsWritten gives the role api nothing but Kafka, and its commands no store at all.
func TestTheBackendAPIWorksAsWritten(t *testing.T) {
	t.Parallel()
	s := startSystem(t, stores{})
	r := newReader(t)
	r.open()
	withToken := regexp.MustCompile(`(?m)^QUOTALEDGER_TOKEN=.*`).FindAllString(readFile(t, "docs/backend.md"), -1)
	r.untyped = map[string][]string{"backend.md": append(r.untyped["backend.md"], withToken...)}

	var callers []string
	admit := func(name, role string, made outcome) string {
		token, snippet, _ := strings.Cut(made.expect(0).stdout, "\n")
		prefix := fmt.Sprintf("QUOTALEDGER_CALLERS_%d_", len(callers)/4)
		callers = append(callers, prefix+"NAME="+name, prefix+"ROLE="+role, prefix+"TOKEN_SHA256="+regexp.MustCompile(`[0-9a-f]{64}`).FindString(snippet),
			fmt.Sprint(prefix, "MOVES_MONEY=", strings.Contains(snippet, "moves_money: true")))
		return token
	}
	shop := admit("shop", "backend", r.through("backend.md", "token"))
	sam := admit("sam", "support", r.shell("quotaledger token sam --role support"))
	r.parse("backend.md", "quotaledger serve")

	redis := storetest.Redis(t)
	redis.Stop()
	server := s.newProcess("api", "serve", "--role", "api", "--config", s.config(), "--redis", redis.URL, "--clickhouse", "clickhouse://"+freeAddr(t)+"/away")
	server.Env = append(server.Env, callers...)
	server.start()
	r.read("127.0.0.1:8080", server.http)
	r.read("127.0.0.1:8081", server.grpc)
	r.env = append(r.env, "TOKEN="+shop)

	r.through("backend.md", "/v1/tenants").expect(0, `"plan":"daily"`)
	r.through("backend.md", "/v1/blocks").expect(0, `"actor":"shop"`, `"status":"in_force"`)
	eventually(t, "the key is blocked", func() bool { return s.dev.check(t, &request{Tenant: "initech", App: "key-7"}).GetReason() == "blocked" })
	r.through("backend.md", "DELETE").expect(0, `"id":"case/41"`, `"status":"ended"`)
	r.through("backend.md", "openapi").expect(0, `"/v1/blocks/{id}"`)

	var minted struct{ Token string }
	must(t, json.Unmarshal([]byte(r.through("backend.md", "/v1/tokens").expect(0).stdout), &minted))
	asTenant := func(url string) outcome {
		return r.shell("curl -H 'Authorization: Bearer " + minted.Token + "' '" + url + "'")
	}
	asTenant("http://127.0.0.1:8080/v1/blocks?tenant=initech").expect(0, `"id":"case/41","reason":""`, `"actor":""`)
	asTenant("http://127.0.0.1:8080/v1/blocks?tenant=acme").expect(0, `"status":403`)
	asTenant("http://"+s.dev.http+"/v1/usage?tenant=initech").expect(0, `"plan":"daily"`)
	r.shell(`curl 127.0.0.1:8080/v1/tokens -H "Authorization: Bearer $TOKEN" -d '{"tenant": "acme", "ttl": "86401s"}'`).expect(0, `"field":"ttl"`)

	r.env = append(r.env, "QUOTALEDGER_API="+server.grpc)
	r.shell("quotaledger tenant list").expect(1, "QUOTALEDGER_TOKEN")
	r.shell(`QUOTALEDGER_TOKEN=$TOKEN quotaledger tenant set initech --timezone Asia/Tokyo --at 2100-01-01`).expect(0, "2099-12-31")
	r.env = append(r.env, "QUOTALEDGER_TOKEN="+sam, "TOKEN="+sam)
	r.through("backend.md", "tenant set").expect(0, "suspended")
	for _, command := range []string{"tenant show initech", "tenant show initech --history", "tenant list --status suspended"} {
		equal(t, command, r.shell("quotaledger "+command).expect(0, "suspended").stdout, s.run(strings.Fields(command)...).stdout)
	}
	r.shell("quotaledger tenant show initech --history").expect(0, "actor", "sam", "shop")
	r.shell("quotaledger tenant set initech --plan gold").expect(1, `plan: the policy has no plan "gold"`)
	r.shell("quotaledger tenant set initech --discount 10% --id deal --reason asked").expect(1, "moves_money")
	r.shell(`curl 127.0.0.1:8080/v1/tenants -H "Authorization: Bearer $QUOTALEDGER_TOKEN" -d '{"tenant": "initech", "discount": "10%"}'`).expect(0, `"status":403`, "moves_money")
	r.shell("quotaledger verify --api 127.0.0.1:8081").expect(2, "needs the stores")
	s.awaitRows("SELECT DISTINCT actor FROM tenants WHERE tenant = 'initech' ORDER BY actor", "('sam') ('shop')")
	r.expectAllTyped()
}

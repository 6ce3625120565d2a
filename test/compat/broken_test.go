package compat

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"quotaledger/test/compat/describe"
	"quotaledger/test/storetest"
)

// The tests in this file show that each check can fail. Each lists something, then breaks it and adds
// to it, and demands a report of exactly what was broken. protobuf_test.go does the same for buf.

func expectReport(t *testing.T, got []string, want ...string) {
	t.Helper()
	got = slices.Compact(slices.Sorted(slices.Values(got)))
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("the report is:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestABrokenCommandIsNamed(t *testing.T) {
	released, present := &cobra.Command{Use: "q"}, &cobra.Command{Use: "q"}
	released.AddCommand(&cobra.Command{Use: "gone"})
	released.Flags().String("renamed", "", "")
	released.Flags().StringSlice("retyped", nil, "")
	released.Flags().BoolP("short", "s", false, "")
	released.Flags().Bool("kept", false, "")
	present.AddCommand(&cobra.Command{Use: "added"})
	present.Flags().String("new-name", "", "")
	present.Flags().String("retyped", "", "")
	present.Flags().Bool("short", false, "")
	present.Flags().BoolP("kept", "k", false, "")
	expectReport(t, missing(describe.Commands(released), describe.Commands(present)),
		"q gone", "q gone --help bool", "q gone -h is --help", "q --renamed string", "q --retyped stringSlice", "q -s is --short")
}

func TestABrokenSettingIsNamed(t *testing.T) {
	type released struct {
		Gone  string        `yaml:"gone"`
		Wait  time.Duration `yaml:"wait" env:"WAIT"`
		Kept  int32         `yaml:"kept" env:"KEPT"`
		Hooks []struct {
			URL string `yaml:"url" env:"URL"`
		} `yaml:"hooks" envPrefix:"HOOKS_"`
	}
	type present struct {
		Added   string `yaml:"added"`
		Wait    int64  `yaml:"wait" env:"WAIT"`
		Renamed int64  `yaml:"kept" env:"KEPT"`
		Hooks   []struct {
			URL string `yaml:"url" env:"URL"`
		} `yaml:"hooks" envPrefix:"WEBHOOKS_"`
	}
	expectReport(t, missing(describe.Settings(reflect.TypeFor[released]()), describe.Settings(reflect.TypeFor[present]())),
		"gone: string", "wait: duration", "hooks.N.url is $QUOTALEDGER_HOOKS_N_URL")
}

// editedSchema returns a program whose only file is a copy of one in this tree, with pairs of old and new text replaced.
func editedSchema(t *testing.T, file string, replacements ...string) *program {
	p := &program{tree: t.TempDir()}
	writeFile(t, filepath.Join(p.tree, file), strings.NewReplacer(replacements...).Replace(readFile(t, filepath.Join(thisTree, file))))
	return p
}

func TestABrokenPolicyKeyIsNamed(t *testing.T) {
	const file = "schemas/policy.schema.json"
	present := editedSchema(t, file,
		`"default_plan":`, `"fallback_plan":`,
		`["exact", "tiered", "none"]`, `["exact", "none", "added"]`,
		`"required": ["meter"]`, `"required": ["meter", "times"]`)
	expectReport(t, missing(listPolicyKeys(t, editedSchema(t, file)), listPolicyKeys(t, present)),
		"policy.default_plan", "policy.default_plan is optional", "policy.default_plan takes string",
		`policy.plans.NAME.headers takes "tiered"`, `policy.plans.NAME.from.NAME.headers takes "tiered"`,
		"policy.meters.NAME.sum[].times is optional")
}

func TestABrokenEventIsNamed(t *testing.T) {
	const event = "quotaledger.period.closed.v1"
	const file = "schemas/events/" + event + ".schema.json"
	present := editedSchema(t, file,
		`other lines.", "type": "integer"`, `other lines.", "type": ["integer", "null"]`,
		`"required": ["stream", `, `"required": [`,
		`"enum": ["fee", `, `"enum": ["added", `,
		`"usage_digest": {`, `"renamed": {`)
	expectReport(t, missing(listEvents(t, editedSchema(t, file)), listEvents(t, present)),
		event+" $.data.lines[].units is integer", event+" $.data.ranges[].stream is required",
		event+` $.data.lines[].kind may be "fee"`, event+" $.data.usage_digest is string ^[0-9a-f]{64}$")
}

func TestABrokenRouteIsNamed(t *testing.T) {
	mux := http.NewServeMux()
	for pattern, status := range map[string]int{"GET /v1/usage": 404, "PUT /v1/check": 200, "GET /v1/auth": 200, "GET /console/": 404, "GET /console/{$}": 200, "GET /added": 200} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, pattern, status) })
	}
	server := httptest.NewServer(mux)
	defer server.Close()
	released := []string{"GET /v1/usage", "GET /console/{$}", "POST /v1/check", "/v1/auth", "GET /console/tenants", "GET /debug/pprof/{name}"}
	p := &program{http: server.Listener.Addr().String()}
	expectReport(t, missing(released, listRoutes(t, p)), released[2:]...)
}

// healthWithoutList is still described in full by reflection.
type healthWithoutList struct{ *health.Server }

func (healthWithoutList) List(ctx context.Context, r *healthv1.HealthListRequest) (*healthv1.HealthListResponse, error) {
	return healthv1.UnimplementedHealthServer{}.List(ctx, r)
}

func TestABrokenRPCIsNamed(t *testing.T) {
	serve := func(service healthv1.HealthServer) *program {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		server := grpc.NewServer()
		healthv1.RegisterHealthServer(server, service)
		reflection.Register(server)
		go func() { _ = server.Serve(listener) }() // Stop ends it.
		t.Cleanup(server.Stop)
		return &program{grpc: listener.Addr().String()}
	}
	expectReport(t, missing(listRPCs(t, serve(health.NewServer())), listRPCs(t, serve(healthWithoutList{health.NewServer()}))),
		"/grpc.health.v1.Health/List(grpc.health.v1.HealthListRequest) grpc.health.v1.HealthListResponse")
}

func TestABrokenMetricIsNamed(t *testing.T) {
	released := metricLines(t, `
quotaledger_gone 1
# TYPE quotaledger_retyped counter
quotaledger_retyped 1
quotaledger_relabelled{door="grpc"} 1
quotaledger_kept{door="grpc",reason="ok"} 1
`)
	present := metricLines(t, `
quotaledger_added 1
# TYPE quotaledger_retyped gauge
quotaledger_retyped 1
quotaledger_relabelled{port="grpc"} 1
quotaledger_kept{reason="rate",door="http"} 2
`)
	expectReport(t, missing(released, present), "quotaledger_gone{} untyped", "quotaledger_retyped{} counter", "quotaledger_relabelled{door} untyped")
}

func TestABrokenViewIsNamed(t *testing.T) {
	t.Parallel()
	p := &program{clickHouse: storetest.ClickHouse(t).URL}
	after := func(statements ...string) []string {
		for _, statement := range statements {
			must(t, p.openLedger(t).Exec(t.Context(), statement))
		}
		return listViews(t, p)
	}
	released := after(`CREATE VIEW gone AS SELECT '' AS tenant`, `CREATE VIEW usage AS SELECT '' AS kept, '' AS renamed, toInt64(1) AS retyped`)
	present := after(`DROP VIEW gone`, `CREATE OR REPLACE VIEW usage AS SELECT '' AS kept, '' AS added, toUInt64(1) AS retyped`)
	expectReport(t, missing(released, present), "gone.tenant String", "usage.renamed String", "usage.retyped Int64")
}

// smallTree writes a module with one file in each of some folders.
func smallTree(t *testing.T, declarations map[string]string) string {
	tree := t.TempDir()
	writeFile(t, filepath.Join(tree, "go.mod"), "module "+module+"\n")
	for folder, text := range declarations {
		writeFile(t, filepath.Join(tree, folder, "file.go"), "package "+filepath.Base(folder)+"\n"+text)
	}
	return tree
}

func TestABrokenGoNameIsNamed(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), goAPIFile)
	writeGoAPI(t, file, publicPackages(t, smallTree(t, map[string]string{
		"ledger":            "func Gone() {}; func Retyped(int) {}; type Entry struct{ Kept, Gone int }; type Store interface{ Read() }; type Key struct{ a string }",
		"ledger/gone":       "",
		"ledger/internal/a": "func Private() {}",
		"test/rig":          "func Private() {}",
	})))
	present := publicPackages(t, smallTree(t, map[string]string{
		"ledger":       "func Added() {}; func Retyped(int64) {}; type Entry struct{ Kept, Added int }; type Store interface{ Read(); Write() }; type Key struct{ a []byte }",
		"ledger/added": "",
	}))
	expectReport(t, incompatibleChanges(readGoAPI(t, file), present),
		"./ledger.Gone: removed", "./ledger.Retyped: changed from func(int) to func(int64)", "./ledger.Entry.Gone: removed",
		"./ledger.Store.Write: added", "./ledger.Key: old is comparable, new is not", "package quotaledger/ledger/gone: removed")
}

func TestAWrongImportIsNamed(t *testing.T) {
	t.Parallel()
	expectReport(t, wrongImports(t, smallTree(t, map[string]string{
		"test/storetest":           "",
		"internal/loop":            "",
		"billing":                  `import _ "quotaledger/internal/loop"`,
		"billing/internal/fixture": `import (_ "testing"; _ "quotaledger/test/storetest")`,
		"internal/node":            `import _ "quotaledger/billing"`,
		"enforcer":                 `import _ "quotaledger/billing"`,
		"ledger":                   `import _ "quotaledger/internal/node"`,
		"reconcile":                `import _ "quotaledger/test/storetest"`,
	})),
		"quotaledger/enforcer depends on quotaledger/billing, which enforcer/ may not",
		"quotaledger/ledger depends on quotaledger/billing, which ledger/ may not",
		"quotaledger/reconcile depends on quotaledger/test/storetest, which reconcile/ may not")
}

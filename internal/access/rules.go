package access

// Role is what a caller may do.
type Role string

// The roles.
const (
	// Gateway checks and settles calls, and sends events, for any tenant.
	Gateway Role = "gateway"
	// Viewer reads everything but money.
	Viewer Role = "viewer"
	// Finance reads usage and money.
	Finance Role = "finance"
	// Operator may do everything but move money.
	Operator Role = "operator"
	// Signup reads and changes tenant records.
	Signup Role = "signup"
	// Support reads everything but money, changes tenant records, and sets overrides, budgets, blocks and resets.
	Support Role = "support"
	// Backend may use every route of the backend API, and read usage.
	Backend Role = "backend"
	// Tenant reads one tenant's usage and bills, and sets its budgets.
	Tenant Role = "tenant"
)

// Roles lists every role.
var Roles = []Role{Gateway, Viewer, Finance, Operator, Signup, Support, Backend, Tenant}

// people are the roles that have a use for the console.
var people = []Role{Viewer, Support, Finance, Operator, Tenant}

// writers are the roles that may be given the right to move money.
var writers = []Role{Signup, Support, Backend, Finance, Operator}

// rule says who may use a route or an RPC.
type rule struct {
	// public needs no credentials.
	public bool
	roles  []Role
	// ownTenant also admits the Tenant role, if the request names that caller's tenant.
	ownTenant bool
	// tenantInBody says that an HTTP request names its tenant in its body, which the guard does not read. The API checks it there.
	tenantInBody bool
	// forwarded marks forward-auth, which spends whatever its method, and carries the headers of
	// the gateway's own client.
	forwarded bool
	// page belongs to the console, and so also takes its cookie.
	page bool
	// named tells the handler who calls.
	named bool
	// movesMoney needs that right beside a role.
	movesMoney bool
	// orMovesMoney takes that right in place of a role.
	orMovesMoney bool
}

var (
	// A kubelet or a load balancer has no credentials.
	probing    = rule{public: true}
	checking   = rule{roles: []Role{Gateway, Operator}}
	usage      = rule{roles: []Role{Gateway, Viewer, Support, Backend, Finance, Operator}, ownTenant: true}
	monitoring = rule{roles: []Role{Viewer, Operator}}
	profiling  = rule{roles: []Role{Operator}}
	signingUp  = rule{roles: []Role{Signup, Support, Backend, Operator}, named: true}
	listing    = rule{roles: []Role{Signup, Viewer, Support, Backend, Finance, Operator}, named: true}
	describing = rule{roles: Roles}

	sending      = rule{named: true, roles: []Role{Gateway, Backend, Operator}}
	reading      = rule{named: true, roles: []Role{Viewer, Support, Backend, Finance, Operator}, ownTenant: true}
	readingMoney = rule{named: true, roles: []Role{Backend, Finance, Operator}, ownTenant: true, orMovesMoney: true}
	reviewing    = rule{named: true, roles: readingMoney.roles, orMovesMoney: true}
	controlling  = rule{named: true, roles: []Role{Support, Backend, Operator}}
	budgeting    = rule{named: true, roles: controlling.roles, ownTenant: true}
	movingMoney  = rule{named: true, roles: writers, movesMoney: true}
	minting      = rule{named: true, roles: []Role{Backend, Operator}}

	signingIn = rule{page: true, public: true}
	// The front page admits a tenant too, and redirects it to that tenant's own page.
	frontPage = rule{page: true, roles: people}
	viewing   = rule{page: true, roles: []Role{Viewer, Support, Finance, Operator}}
	ownUsage  = rule{page: true, roles: viewing.roles, ownTenant: true}
	money     = rule{page: true, roles: []Role{Finance, Operator}}
	releasing = rule{page: true, roles: []Role{Operator}}
)

// routes has a rule for each http.ServeMux pattern. A server with a route that is not here does not start.
var routes = map[string]rule{
	"GET /healthz":            probing,
	"GET /readyz":             probing,
	"GET /healthcheck":        probing,
	"GET /metrics":            monitoring,
	"GET /debug/pprof/{name}": profiling,
	"POST /v1/check":          checking,
	"POST /v1/check-batch":    checking,
	"POST /v1/settle":         checking,
	"POST /json":              checking,
	"/v1/auth":                {roles: checking.roles, forwarded: true},
	"POST /v1/tenants":        signingUp,
	"GET /v1/tenant":          listing,
	"GET /v1/tenants":         listing,
	"GET /v1/usage":           usage,

	"GET /openapi.json":            probing,
	"POST /v1/events":              sending,
	"POST /v1/adjustments":         movingMoney,
	"GET /v1/adjustments":          readingMoney,
	"POST /v1/discounts":           movingMoney,
	"POST /v1/voids":               movingMoney,
	"POST /v1/restatements":        movingMoney,
	"GET /v1/approvals":            reviewing,
	"POST /v1/approvals":           movingMoney,
	"POST /v1/overrides":           controlling,
	"GET /v1/overrides":            reading,
	"DELETE /v1/overrides/{id...}": controlling,
	"POST /v1/budgets":             {named: true, roles: budgeting.roles, ownTenant: true, tenantInBody: true},
	"GET /v1/budgets":              reading,
	"DELETE /v1/budgets/{id...}":   budgeting,
	"POST /v1/blocks":              controlling,
	"GET /v1/blocks":               reading,
	"DELETE /v1/blocks/{id...}":    controlling,
	"POST /v1/resets":              controlling,
	"GET /v1/resets":               reading,
	"GET /v1/usage/history":        reading,
	"GET /v1/accounts":             reading,
	"GET /v1/grants":               reading,
	"GET /v1/statements":           reading,
	"GET /v1/periods":              readingMoney,
	"GET /v1/preview":              readingMoney,
	"GET /v1/decisions/{id...}":    reading,
	"POST /v1/tokens":              minting,

	"GET /{$}":                   signingIn,
	"GET /console/":              signingIn,
	"GET /console/style.css":     signingIn,
	"GET /console/icon.svg":      signingIn,
	"GET /console/sign-in":       signingIn,
	"POST /console/sign-in":      signingIn,
	"POST /console/sign-out":     signingIn,
	"GET /console/oidc/start":    signingIn,
	"GET /console/oidc/callback": signingIn,
	"GET /console/{$}":           frontPage,
	"GET /console/tenants":       viewing,
	"GET /console/outages":       viewing,
	"GET /console/releases":      viewing,
	"GET /console/release":       viewing,
	"GET /console/regions":       viewing,
	"GET /console/changes":       viewing,
	"GET /console/tenant":        ownUsage,
	"GET /console/statement":     ownUsage,
	"GET /console/calls":         ownUsage,
	"GET /console/call":          ownUsage,
	"GET /console/periods":       money,
	"GET /console/period":        money,
	"GET /console/export":        money,
	"POST /console/rollback":     releasing,
	// These only call the API, where the rule of each RPC decides.
	"GET /console/approvals": viewing,
	"GET /console/act":       ownUsage,
	"POST /console/act":      ownUsage,
}

// rpcs has a rule for each gRPC method. A server with a method that is not here does not start.
var rpcs = map[string]rule{
	"/grpc.health.v1.Health/Check":                                   probing,
	"/grpc.health.v1.Health/List":                                    probing,
	"/grpc.health.v1.Health/Watch":                                   probing,
	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      describing,
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": describing,
	"/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit":   checking,
	"/envoy.service.ext_proc.v3.ExternalProcessor/Process":           checking,
	"/quotaledger.v1.Tenants/Set":                                    signingUp,
	"/quotaledger.v1.Tenants/Get":                                    listing,
	"/quotaledger.v1.Tenants/List":                                   listing,
	"/quotaledger.v1.Enforcer/Check":                                 checking,
	"/quotaledger.v1.Enforcer/CheckBatch":                            checking,
	"/quotaledger.v1.Enforcer/CheckStream":                           checking,
	"/quotaledger.shared.v1.Checks/Share":                            checking,
	"/quotaledger.v1.Enforcer/Settle":                                checking,
	"/quotaledger.v1.Enforcer/Usage":                                 usage,

	"/quotaledger.v1.Events/Send":                 sending,
	"/quotaledger.v1.Adjustments/Adjust":          movingMoney,
	"/quotaledger.v1.Adjustments/ListAdjustments": readingMoney,
	"/quotaledger.v1.Adjustments/GiveDiscount":    movingMoney,
	"/quotaledger.v1.Adjustments/Void":            movingMoney,
	"/quotaledger.v1.Adjustments/Restate":         movingMoney,
	"/quotaledger.v1.Adjustments/ListApprovals":   reviewing,
	"/quotaledger.v1.Adjustments/Approve":         movingMoney,
	"/quotaledger.v1.Controls/SetOverride":        controlling,
	"/quotaledger.v1.Controls/ListOverrides":      reading,
	"/quotaledger.v1.Controls/EndOverride":        controlling,
	"/quotaledger.v1.Controls/SetBudget":          budgeting,
	"/quotaledger.v1.Controls/ListBudgets":        reading,
	"/quotaledger.v1.Controls/EndBudget":          budgeting,
	"/quotaledger.v1.Controls/SetBlock":           controlling,
	"/quotaledger.v1.Controls/ListBlocks":         reading,
	"/quotaledger.v1.Controls/EndBlock":           controlling,
	"/quotaledger.v1.Controls/ResetLimit":         controlling,
	"/quotaledger.v1.Controls/ListResets":         reading,
	"/quotaledger.v1.Reports/UsageHistory":        reading,
	"/quotaledger.v1.Reports/ListAccounts":        reading,
	"/quotaledger.v1.Reports/ListGrants":          reading,
	"/quotaledger.v1.Reports/ListStatements":      reading,
	"/quotaledger.v1.Reports/ListPeriods":         readingMoney,
	"/quotaledger.v1.Reports/Preview":             readingMoney,
	"/quotaledger.v1.Reports/GetDecision":         reading,
	"/quotaledger.v1.Tokens/Mint":                 minting,
}

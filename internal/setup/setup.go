// Package setup writes what a new deployment needs: a config with no secret in it, a starter policy, an overlay
// with the secrets of each kind of process, and everyone's keys and tokens. It reaches no store.
package setup

import (
	"bytes"
	"crypto/rand"
	"embed"
	"encoding/json"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
	"quotaledger/ledger/release"
)

//go:embed templates
var templateFiles embed.FS

var templates = template.Must(template.New("").Funcs(template.FuncMap{"yaml": yamlValue, "sh": shellWord}).ParseFS(templateFiles, "templates/*"))

// yamlValue writes a value as JSON, which YAML reads as it is.
func yamlValue(value any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return strings.TrimSpace(text.String()), err
}

var plainWord = regexp.MustCompile(`^[\w./:+-]+$`)

// shellWord joins the parts of a path, and quotes it if a shell would read it as anything else.
func shellWord(parts ...string) string {
	path := filepath.Join(parts...)
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

// deployment is what the templates are filled in from.
type deployment struct {
	Options
	// Dir is the absolute path of the folder.
	Dir     string
	Callers []access.Caller
	Trusted release.Trust
	// SharedStores and SecretStores map a config key to a store's URL. One that may hold a password is secret.
	SharedStores, SecretStores map[string]string

	// keys, tokens and overlays are by the path of their file, from Dir.
	keys     map[string]release.Key
	tokens   map[string]string
	overlays map[string]overlay
}

// overlay is the settings of one kind of process. Those that are empty are left out.
type overlay struct {
	For                                 string
	GRPC, HTTP                          string
	Stores                              map[string]string
	Token, SessionKey, Tickets, Private string
	// AuthorKey and TenantsKey name files beside the overlay.
	AuthorKey, TenantsKey string
}

// Init writes a new deployment's files to dir, which it makes if need be, and tells next what to run. It replaces
// no file, and if it fails, it removes whatever it made.
func Init(dir string, o Options, next io.Writer) error {
	if err := o.Check(); err != nil {
		return err
	}
	d, err := newDeployment(dir, o)
	if err != nil {
		return err
	}
	folder := &newFiles{root: d.Dir}
	if err := d.write(folder); err != nil {
		return folder.undo(err)
	}
	return templates.ExecuteTemplate(next, "next.txt", d)
}

func newDeployment(dir string, o Options) (_ *deployment, err error) {
	d := &deployment{
		Options: o, SharedStores: map[string]string{}, SecretStores: map[string]string{},
		keys: map[string]release.Key{}, tokens: map[string]string{},
	}
	if d.Dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	for key, url := range map[string]string{"redis": o.Redis, "clickhouse": o.ClickHouse} {
		if strings.ContainsAny(url, "@?") {
			d.SecretStores[key] = url
		} else {
			d.SharedStores[key] = url
		}
	}
	d.Callers = o.callers()
	for i := range d.Callers {
		if d.tokens[tokenPath(d.Callers[i].Name)], err = d.Callers[i].NewToken(); err != nil {
			return nil, err
		}
	}
	for _, name := range o.Signers {
		d.addKey("secrets/signers/"+name+".key", name, release.Author, release.Approver)
	}

	// Whatever matches a request to its limits may meet a private attribute, and that includes a restatement.
	private := newSecret()
	// Nothing calls the gRPC port of the ledger's roles or of the console.
	const unusedPort = "127.0.0.1:0"
	d.overlays = map[string]overlay{
		"secrets/enforcer": {For: "the role enforcer", Tickets: newSecret()},
		"secrets/ledger":   {For: "the roles recorder, reconciler and biller", GRPC: unusedPort, HTTP: o.LedgerHTTP},
		"secrets/api": {
			For: "the roles api and signup", GRPC: o.APIGRPC, HTTP: o.APIHTTP,
			TenantsKey: d.addKey("secrets/api/tenants.key", "api", release.Tenants),
		},
		"secrets/console": {
			For: "the role console", GRPC: unusedPort, HTTP: o.ConsoleHTTP, SessionKey: rand.Text(),
			AuthorKey:  d.addKey("secrets/console/rollback.key", "console-rollback", release.Author),
			TenantsKey: d.addKey("secrets/console/tenants.key", "console", release.Tenants),
		},
		"secrets/admin": {
			For: "commands that work on the stores", Token: d.tokens[tokenPath("operator")],
			TenantsKey: d.addKey("secrets/admin/tenants.key", "admin", release.Tenants),
		},
	}
	for path, each := range d.overlays {
		each.Stores, each.Private = d.SecretStores, private
		d.overlays[path] = each
	}
	return d, nil
}

func (o Options) callers() []access.Caller {
	callers := []access.Caller{
		{Name: "gateway", Role: access.Gateway},
		{Name: "backend", Role: access.Backend, MovesMoney: true},
		{Name: "signup", Role: access.Signup},
		{Name: "metrics", Role: access.Viewer},
		{Name: "operator", Role: access.Operator},
		{Name: "support", Role: access.Support},
	}
	for _, name := range o.Finance {
		callers = append(callers, access.Caller{Name: name, Role: access.Finance, MovesMoney: true})
	}
	return callers
}

func tokenPath(caller string) string { return "secrets/tokens/" + caller }

func newSecret() string {
	secret := config.NewSecret("k1")
	return secret.ID + ":" + secret.Value
}

// addKey makes a trusted key, and returns the name of its file.
func (d *deployment) addKey(path, name string, roles ...release.Role) string {
	d.keys[path] = release.NewKey()
	d.Trusted = append(d.Trusted, d.keys[path].Trusted(name, roles...))
	return filepath.Base(path)
}

// write makes the config last, so that even a crash leaves none that trusts a key which was never saved.
func (d *deployment) write(to *newFiles) error {
	fill := func(name string, data any) []byte {
		var text bytes.Buffer
		to.fail(templates.ExecuteTemplate(&text, name, data))
		return text.Bytes()
	}
	to.begin("config.yaml", "policy.yaml", "secrets")
	to.folder("secrets")
	to.file("secrets/.gitignore", []byte("*\n"), secret)
	to.folder("secrets/signers")
	to.folder("secrets/tokens")
	for path, each := range d.overlays {
		to.folder(path)
		to.file(path+"/overlay.yaml", fill("overlay.yaml", each), secret)
	}
	for path, key := range d.keys {
		to.create(path, key.Write)
	}
	for path, token := range d.tokens {
		to.file(path, []byte(token+"\n"), secret)
	}
	to.file("policy.yaml", fill("policy.yaml", d), public)
	to.file("config.yaml", fill("config.yaml", d), public)
	return to.err
}

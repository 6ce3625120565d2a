package config

import (
	"encoding"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"quotaledger/ledger/release"
)

// keysOf returns the paths of a struct's settings, and checks that each has the variable that its path implies.
func keysOf(t *testing.T, section reflect.Type, path, variable string) (keys []string) {
	for field := range section.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		kind, key, prefix := field.Type, path+name, variable+field.Tag.Get("envPrefix")
		isSection := func(kind reflect.Type) bool {
			return kind.Kind() == reflect.Struct && !reflect.PointerTo(kind).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
		}
		switch {
		case !field.IsExported() || name == "-":
		case name == "":
			keys = append(keys, keysOf(t, kind, path, prefix)...)
		case kind == reflect.TypeFor[TLS]():
			keys = append(keys, key)
		case isSection(kind):
			keys = append(keys, keysOf(t, kind, key+".", prefix)...)
		case kind.Kind() == reflect.Slice && isSection(kind.Elem()):
			keys = append(keys, keysOf(t, kind.Elem(), key+".N.", strings.TrimSuffix(prefix, "_")+"_N_")...)
		case kind.Kind() == reflect.Map && isSection(kind.Elem()):
			keys = append(keys, keysOf(t, kind.Elem(), key+".NAME.", "")...)
		default:
			keys = append(keys, key)
			if got, want := variable+field.Tag.Get("env"), strings.ToUpper(strings.ReplaceAll(key, ".", "_")); got != want && !strings.Contains(key, ".NAME.") {
				t.Errorf("the variable of %s ends in %s, not %s", key, got, want)
			}
		}
	}
	return keys
}

func readManual(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile("../../docs/" + page)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheManualHasEveryKeyAndNoOther(t *testing.T) {
	var documented []string
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*)\\|").FindAllStringSubmatch(readManual(t, "configuration.md"), -1) {
		documented = append(documented, strings.Fields(strings.NewReplacer("`", "", ",", "").Replace(row[1]))...)
	}
	keys := slices.Concat(keysOf(t, reflect.TypeFor[Config](), "", ""), keysOf(t, reflect.TypeFor[TLS](), "", ""))
	for _, key := range keys {
		if !slices.Contains(documented, key) {
			t.Errorf("docs/configuration.md has no row for %s", key)
		}
	}
	for _, key := range documented {
		if !slices.Contains(keys, key) {
			t.Errorf("docs/configuration.md has a row for %s, which is no setting", key)
		}
	}
}

func TestTheManualsConfigsLoad(t *testing.T) {
	public := strings.Fields(release.NewKey().Trusted("name", release.Author).String())[2]
	for _, page := range []string{"configuration.md", "access.md", "console.md", "monitoring.md"} {
		examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readManual(t, page), -1)
		if len(examples) == 0 {
			t.Errorf("%s has no example", page)
		}
		for _, example := range examples {
			path := filepath.Join(t.TempDir(), page)
			if err := os.WriteFile(path, []byte(strings.ReplaceAll(example[1], "ed25519:KEY", public)), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := new(Config).Load(path); err != nil {
				t.Error(err)
			}
		}
	}
}

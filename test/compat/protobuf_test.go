//go:build buf

package compat

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

const (
	// buf is where `make compat` puts it.
	buf = thisTree + "/bin/tools/buf"
	// protobufFile is buf's image of a release's protobuf files.
	protobufFile = "protobuf.binpb"
)

func TestReleasedProtobufIsUnbroken(t *testing.T) {
	t.Parallel()
	for _, image := range baselines(t, protobufFile) {
		if report, err := bufBreaking(t, thisTree, image); err != nil {
			t.Errorf("buf breaking against %s: %v\n%s", image, err, report)
		}
	}
}

func TestABrokenProtobufFileIsNamed(t *testing.T) {
	t.Parallel()
	const file, field = "schemas/quotaledger/v1/enforcer.proto", "string tenant = 1;"
	tree, image := t.TempDir(), baselines(t, protobufFile)[0]
	for _, module := range []string{"schemas", "bin/protos"} {
		must(t, os.CopyFS(filepath.Join(tree, module), os.DirFS(filepath.Join(thisTree, module))))
	}
	writeFile(t, filepath.Join(tree, "buf.yaml"), readFile(t, filepath.Join(thisTree, "buf.yaml")))
	released := readFile(t, filepath.Join(tree, file))
	for replacement, broken := range map[string]bool{
		field + " string added = 999;": false,
		"":                             true,
		"bytes tenant = 1;":            true,
		"string customer = 1;":         true,
		"string tenant = 999;":         true,
	} {
		writeFile(t, filepath.Join(tree, file), strings.Replace(released, field, replacement, 1))
		if report, err := bufBreaking(t, tree, image); (err != nil) != broken || strings.Contains(report, `"tenant"`) != broken {
			t.Errorf("with %q in place of %q, buf says: %v\n%s", replacement, field, err, report)
		}
	}
}

func bufBreaking(t *testing.T, tree, image string) (string, error) {
	report, err := exec.CommandContext(t.Context(), buf, "breaking", filepath.Join(tree, "schemas"), "--against", image).CombinedOutput()
	return string(report), err
}

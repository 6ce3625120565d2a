package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheDemoRefusesAConfiguredRedisBeforeItStartsAnything(t *testing.T) {
	t.Setenv("QUOTALEDGER_REDIS", "not a URL")
	dir, root := t.TempDir(), newRoot()
	root.SetArgs([]string{"demo", "--data", dir})
	if err := root.Execute(); err == nil || !strings.Contains(err.Error(), "needs its own") {
		t.Errorf("the demo gave %v", err)
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Errorf("it left %v, and %v", files, err)
	}
}

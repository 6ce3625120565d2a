package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/internal/config"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestATokensEntryFitsTheConfigThatInitWrites(t *testing.T) {
	dir := t.TempDir()
	printed(t, "init", dir)
	path := filepath.Join(dir, "config.yaml")
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	_, entry, _ := strings.Cut(printed(t, "token", "carol", "--role", "support"), "\ncallers:\n")
	if err := os.WriteFile(path, []byte(strings.Replace(string(text), "\nkeys:\n", entry+"\nkeys:\n", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	c := config.Default()
	if err := c.Load(path); err != nil {
		t.Fatal(err)
	}
	if callers := c.Access.Callers; access.Check(c.Access) != nil || len(callers) != 9 || callers[8].Name != "carol" {
		t.Errorf("the callers are %v", callers)
	}
}

type guardedEnforcer struct {
	quotaledgerv1.UnimplementedEnforcerServer
}

func (guardedEnforcer) Check(context.Context, *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	return nil, status.Error(codes.Unauthenticated, "send a token")
}

func TestAForgottenExportIsNamed(t *testing.T) {
	t.Setenv("QUOTALEDGER_CONFIG", "")
	t.Setenv("QUOTALEDGER_OVERLAY", "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	quotaledgerv1.RegisterEnforcerServer(server, guardedEnforcer{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	dir := t.TempDir()
	printed(t, "init", dir, "--clickhouse", "clickhouse://ql:secret@never-dialled:9000/ql")
	shared := filepath.Join(dir, "config.yaml")
	for _, each := range []struct {
		variable string
		args     []string
	}{
		{"QUOTALEDGER_OVERLAY", []string{"streams", "--config", shared}},
		{"QUOTALEDGER_OVERLAY", []string{"check", "acme", "--config", shared, "--grpc", listener.Addr().String()}},
		{"QUOTALEDGER_CONFIG", []string{"serve", "--role", "api", "--overlay", filepath.Join(dir, "secrets", "api", "overlay.yaml")}},
	} {
		root := newRoot()
		root.SetArgs(each.args)
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), each.variable) {
			t.Errorf("%q gave %v", each.args, err)
		}
	}
}

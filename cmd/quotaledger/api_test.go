package main

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func TestEveryCommandUsesTheAPIFlagOrRefusesIt(t *testing.T) {
	var taking []string
	for _, listed := range allCommands(newRoot()) {
		// bench has an --api of its own.
		if listed.HasSubCommands() || listed.Name() == "bench" {
			continue
		}
		root, path := newRoot(), strings.Fields(listed.CommandPath())[1:]
		cmd, _, _ := root.Find(path)
		if err := cmd.ParseFlags([]string{"--api", "never-dialled"}); err != nil {
			t.Fatal(err)
		}
		if root.PersistentPreRunE(cmd, nil) == nil {
			taking = append(taking, strings.Join(path, " "))
		}
	}
	slices.Sort(taking)
	want := "adjust, approvals, approve, billing preview, block, budget, check, explain, grants, history, override, reset, restate, settle, " +
		"tenant list, tenant set, tenant show, usage, void"
	if got := strings.Join(taking, ", "); got != want {
		t.Errorf("these take --api: %s", got)
	}
}

// namedEnforcer puts its name in every answer.
type namedEnforcer struct {
	quotaledgerv1.UnimplementedEnforcerServer
	name string
}

func (e namedEnforcer) Check(context.Context, *quotaledgerv1.CheckRequest) (*quotaledgerv1.CheckResponse, error) {
	return &quotaledgerv1.CheckResponse{DecisionId: e.name}, nil
}

func (e namedEnforcer) Settle(context.Context, *quotaledgerv1.SettleRequest) (*quotaledgerv1.SettleResponse, error) {
	return &quotaledgerv1.SettleResponse{DecisionId: e.name}, nil
}

func (e namedEnforcer) Usage(context.Context, *quotaledgerv1.UsageRequest) (*quotaledgerv1.UsageResponse, error) {
	return &quotaledgerv1.UsageResponse{Limits: []*quotaledgerv1.QuotaUsage{{Name: e.name}}}, nil
}

func TestCommandsThatCallAnEnforcerCallTheOneInTheAPIFlag(t *testing.T) {
	serve := func(name string) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		server := grpc.NewServer()
		quotaledgerv1.RegisterEnforcerServer(server, namedEnforcer{name: name})
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		return listener.Addr().String()
	}
	t.Setenv("QUOTALEDGER_GRPC", serve("configured"))
	flagged := serve("flagged")
	for _, command := range []string{"usage", "check", "settle"} {
		if got := printed(t, command, "x", "--api", flagged); !strings.Contains(got, "flagged") {
			t.Errorf("%s printed %s", command, got)
		}
	}
	for want, flags := range map[string][]string{"not both": {"--api", flagged, "--grpc", flagged}, "is empty": {"--api="}} {
		root := newRoot()
		root.SetArgs(append([]string{"usage", "x"}, flags...))
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v", flags, err)
		}
	}
}

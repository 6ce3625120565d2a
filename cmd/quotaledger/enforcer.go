package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/node"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// callWait is longer than any queue that a person would wait out at a terminal.
const callWait = 30 * time.Second

// withEnforcer sets the RunE of a command that calls an enforcer, and gives the command its --grpc.
// --api names an enforcer too. The config's `api` does not, since its `grpc` is there for that.
func (s *settings) withEnforcer(cmd *cobra.Command, run func(ctx context.Context, args []string, enforcer quotaledgerv1.EnforcerClient) error) {
	cmd.Flags().StringVar(&s.grpc, "grpc", "", "`HOST:PORT` of an enforcer (default: the config's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.config()
		if err != nil {
			return err
		}
		if s.api != "" && s.grpc != "" {
			return usagef("give --api or --grpc, not both")
		}
		c.GRPC = cmp.Or(s.api, c.GRPC)
		conn, err := node.Dial(c, callWait)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		err = run(cmd.Context(), args, quotaledgerv1.NewEnforcerClient(conn))
		fault, fromEnforcer := status.FromError(err)
		switch {
		case err == nil || !fromEnforcer:
			return err
		case fault.Code() == codes.InvalidArgument:
			return usagef("%s", fault.Message())
		case fault.Code() == codes.Unauthenticated:
			return unknownCaller("enforcer", c.GRPC)
		case fault.Code() == codes.Unimplemented:
			return fmt.Errorf("the server at %s does not have the role enforcer; name one that does with --grpc: %s", c.GRPC, fault.Message())
		}
		return fmt.Errorf("the enforcer at %s: %s", c.GRPC, fault.Message())
	}
}

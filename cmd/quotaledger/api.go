package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quotaledger/internal/access"
	"quotaledger/internal/api"
	"quotaledger/internal/config"
	"quotaledger/internal/node"
	"quotaledger/policy"
)

// apiWait is long, for a restatement of every tenant. Each service bounds its own waits for a store.
const apiWait = time.Hour

// apiRun is the work of a command that calls the backend API. Its calls take cmd.Context().
type apiRun func(cmd *cobra.Command, args []string, conn grpc.ClientConnInterface) error

// takesAPI is the annotation of a command that uses --api.
const takesAPI = "takes-api"

// takingAPI marks a command that uses --api. Every other refuses it.
func takingAPI(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{takesAPI: "yes"}
	return cmd
}

// checkAPIFlag runs before every command, so that none works somewhere else than where --api says.
func (s *settings) checkAPIFlag(cmd *cobra.Command, _ []string) error {
	switch {
	case !cmd.Root().PersistentFlags().Changed("api") || cmd.HasSubCommands():
		return nil
	case cmd.Annotations[takesAPI] == "":
		return usagef("this command needs the stores, or calls no server at all, and cannot go through --api")
	case s.api == "":
		return usagef("--api is empty")
	}
	return checkAPIAddress(s.api)
}

func checkAPIAddress(address string) error {
	if strings.Contains(address, "://") && strings.HasPrefix(address, "http") {
		return usagef("api: %q is a URL; give the HOST:PORT of the server's gRPC port", address)
	}
	return nil
}

// withAPI returns the RunE of a command that calls the backend API: at the address in --api or the config, and otherwise
// in this process, on the stores. There the command's --actor and --key, if it has them, say who acts and what signs.
func (s *settings) withAPI(run apiRun) func(*cobra.Command, []string) error {
	return s.withAPIOr(run, func(cmd *cobra.Command, args []string, stores *node.Stores) error {
		if key := cmd.Flags().Lookup("key"); key != nil && key.Value.String() != "" {
			stores.Config.Keys.Tenants = key.Value.String()
		}
		var actor string
		if flag := cmd.Flags().Lookup("actor"); flag != nil {
			actor = flag.Value.String()
		}
		cmd.SetContext(access.WithActor(cmd.Context(), actor))
		return asUsage(cmd, run(cmd, args, stores.API()))
	})
}

// withAPIOr is withAPI for a command that can do more on the stores than the API offers.
func (s *settings) withAPIOr(remote apiRun, local func(*cobra.Command, []string, *node.Stores) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		c, err := s.config()
		switch {
		case err != nil:
			return err
		case c.API == "":
			return runOnStores(cmd, args, c, local)
		}
		return runRemotely(cmd, args, c, remote)
	}
}

func runRemotely(cmd *cobra.Command, args []string, c config.Config, run apiRun) error {
	for _, name := range []string{"actor", "key"} {
		if cmd.Flags().Changed(name) {
			cmd.PrintErrf("warning: --%s has no effect through the API, where the server signs, and records the caller's name\n", name)
		}
	}
	if err := checkAPIAddress(c.API); err != nil {
		return err
	}
	c.GRPC = c.API
	conn, err := node.Dial(c, apiWait)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	switch err = run(cmd, args, api.Remote(conn)); status.Code(err) {
	case codes.Unauthenticated:
		return unknownCaller("API", c.API)
	case codes.Unimplemented:
		return fmt.Errorf("the server at %s does not have the role api, or is of an earlier release: %w", c.API, err)
	case codes.Unavailable, codes.DeadlineExceeded:
		return fmt.Errorf("the API at %s: %w", c.API, err)
	}
	return asUsage(cmd, err)
}

func unknownCaller(server, address string) error {
	return fmt.Errorf("the %s at %s does not know this caller: set QUOTALEDGER_TOKEN, or `token` in the config, to a token that it lists, "+
		"or name the overlay that has one (--overlay or QUOTALEDGER_OVERLAY)", server, address)
}

// asUsage turns the fault of a request's field into that of the command's flag for it, if there is one.
func asUsage(cmd *cobra.Command, err error) error {
	fault, ok := errors.AsType[*policy.FieldError](err)
	if _, named := errors.AsType[usageError](err); !ok || named {
		return err
	}
	field, _, _ := strings.Cut(fault.Field, ".")
	for _, name := range []string{field, strings.TrimSuffix(field, "_at")} {
		if name = strings.ReplaceAll(name, "_", "-"); cmd.Flags().Lookup(name) != nil {
			return usagef("--%s: %s", name, fault.Problem)
		}
	}
	return err
}

package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/internal/setup"
)

func newInitCommand(s *settings) *cobra.Command {
	o := setup.Defaults()
	cmd := &cobra.Command{
		Use:   "init DIR",
		Short: "Write the keys, tokens, secrets and config for a production start",
		Long: `Write the keys, tokens, secrets and config for every role, and a policy to start from,
and print what to run next. It replaces no file, prints no secret, and reaches no store.

--redis, --kafka and --clickhouse name the stores, which are otherwise on this machine.
To keep a password out of the shell's history, give its URL in QUOTALEDGER_REDIS or
QUOTALEDGER_CLICKHOUSE.`,
		Example: `  quotaledger init prod
  quotaledger init prod --redis redis://redis:6379 --kafka kafka-1:9092,kafka-2:9092 --clickhouse clickhouse://clickhouse:9000/quotaledger
  quotaledger init prod --signers alice,bob --finance carol,dan --grpc 0.0.0.0:8081`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			// No config is read: the variable may already name the one that is about to be written.
			o.Redis = cmp.Or(s.redis, os.Getenv("QUOTALEDGER_REDIS"), o.Redis)
			o.ClickHouse = cmp.Or(s.clickHouse, os.Getenv("QUOTALEDGER_CLICKHOUSE"), o.ClickHouse)
			if brokers := cmp.Or(strings.Join(s.kafka, ","), os.Getenv("QUOTALEDGER_KAFKA")); brokers != "" {
				o.Kafka = strings.Fields(strings.ReplaceAll(brokers, ",", " "))
			}
			if args[0] == "" {
				return usagef("name the folder to write to")
			} else if err := o.Check(); err != nil {
				return usageError{err}
			}
			return setup.Init(args[0], o, cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.HTTP, "http", o.HTTP, "`HOST:PORT` of the enforcer's HTTP port")
	flags.StringVar(&o.GRPC, "grpc", o.GRPC, "`HOST:PORT` of the enforcer's gRPC port")
	flags.StringVar(&o.APIHTTP, "api-http", o.APIHTTP, "`HOST:PORT` of the backend API's HTTP port")
	flags.StringVar(&o.APIGRPC, "api-grpc", o.APIGRPC, "`HOST:PORT` of the backend API's gRPC port")
	flags.StringVar(&o.ConsoleHTTP, "console-http", o.ConsoleHTTP, "`HOST:PORT` of the console")
	flags.StringVar(&o.LedgerHTTP, "ledger-http", o.LedgerHTTP, "`HOST:PORT` of the metrics of the recorder, reconciler and biller")
	flags.StringSliceVar(&o.Signers, "signers", o.Signers, "`NAMES` of the two or more people who sign policies")
	flags.StringSliceVar(&o.Finance, "finance", o.Finance, "`NAMES` of the two or more people who move money")
	return cmd
}

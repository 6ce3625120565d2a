package main

import (
	"cmp"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/internal/config"
	"quotaledger/internal/dev"
)

// devFolder is where dev keeps its data unless told otherwise, and where the other commands then find its config.
const devFolder = ".quotaledger"

// settings are the flags that override the config.
type settings struct {
	path, overlay     string
	redis, clickHouse string
	kafka             []string
	data, grpc, http  string
	api               string
}

func newRoot() *cobra.Command {
	s := &settings{}
	root := &cobra.Command{
		Use:   "quotaledger",
		Short: "Rate limits and quotas whose every decision is kept, and billed from",
		Example: `  quotaledger demo
  quotaledger dev --policy policy.yaml
  quotaledger check --tenant acme`,
		Version:           describeBuild(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: s.checkAPIFlag,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&s.path, "config", "", "config `FILE` (default $QUOTALEDGER_CONFIG, or "+devFolder+"/config.yaml if it exists)")
	flags.StringVar(&s.overlay, "overlay", "", "a second config `FILE`, with this process's secrets (default $QUOTALEDGER_OVERLAY)")
	flags.StringVar(&s.redis, "redis", "", "`URL` of Redis")
	flags.StringSliceVar(&s.kafka, "kafka", nil, "Kafka `BROKERS`, as HOST:PORT,...")
	flags.StringVar(&s.clickHouse, "clickhouse", "", "`URL` of ClickHouse")
	flags.StringVar(&s.api, "api", "", "`HOST:PORT` of the backend API's gRPC port, to use in place of the stores")
	root.AddCommand(
		newDevCommand(s),
		newInitCommand(s),
		newServeCommand(s),
		newTokenCommand(),
		newVersionCommand(),
		newDemoCommand(s),
		takingAPI(newCheckCommand(s)),
		takingAPI(newSettleCommand(s)),
		takingAPI(newUsageCommand(s)),
		takingAPI(newHistoryCommand(s)),
		newSQLCommand(s),
		newImportCommand(s),
		newStatusCommand(s),
		newVerifyCommand(s),
		newStreamsCommand(s),
		newRegionsCommand(s),
		takingAPI(newExplainCommand(s)),
		newOutagesCommand(s),
		newRebuildCommand(s),
		newSetAsideCommand(s),
		newBenchCommand(s),
		group("policy", "Check, compare and release policies",
			newPolicyCheckCommand(),
			newPolicyDiffCommand(s),
			newPolicyReplayCommand(s),
			newPolicyFromEnvoyCommand(),
			newPolicyKeygenCommand(),
			newPolicyProposeCommand(s),
			newPolicyApproveCommand(s),
			newPolicyPublishCommand(s),
			newPolicyRollbackCommand(s),
			newPolicyStatusCommand(s),
			newPolicyTrialCommand(s),
			newPolicyLogCommand(s),
			newPolicyShowCommand(s),
		),
		group("tenant", "Keep dated tenant records, without a release",
			takingAPI(newTenantSetCommand(s)),
			newTenantLoadCommand(s),
			takingAPI(newTenantShowCommand(s)),
			takingAPI(newTenantListCommand(s)),
		),
		takingAPI(newOverrideCommand(s)),
		takingAPI(newBudgetCommand(s)),
		takingAPI(newBlockCommand(s)),
		takingAPI(newResetCommand(s)),
		takingAPI(newAdjustCommand(s)),
		takingAPI(newGrantsCommand(s)),
		takingAPI(newRestateCommand(s)),
		takingAPI(newVoidCommand(s)),
		takingAPI(newApprovalsCommand(s)),
		takingAPI(newApproveCommand(s)),
		group("billing", "Close periods, and export what they came to",
			newBillingQuoteCommand(),
			takingAPI(newBillingPreviewCommand(s)),
			newBillingStatusCommand(s),
			newBillingCloseCommand(s),
			newBillingEventsCommand(s),
			newBillingDeliveriesCommand(s),
			newBillingRedeliverCommand(s),
			newBillingDismissCommand(s),
			newBillingExportCommand(s),
			newBillingTieOutCommand(s),
		),
	)
	addCompletion(root)
	return root
}

func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(commands...)
	var examples []string
	for _, sub := range commands[:min(len(commands), 3)] {
		first, _, _ := strings.Cut(sub.Example, "\n")
		examples = append(examples, first)
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}

// config returns the settings of a command that uses the stores of a running system.
func (s *settings) config() (config.Config, error) { return s.over(config.Default(), s.configPath()) }

// configPath returns the file that was named, or else the one that `dev` wrote here, or else "".
func (s *settings) configPath() string {
	path := s.namedPath()
	if written := dev.ConfigPath(devFolder); path == "" {
		if _, err := os.Stat(written); err == nil {
			path = written
		}
	}
	return path
}

func (s *settings) namedPath() string { return cmp.Or(s.path, os.Getenv("QUOTALEDGER_CONFIG")) }

func (s *settings) overlayPath() string { return cmp.Or(s.overlay, os.Getenv("QUOTALEDGER_OVERLAY")) }

func (s *settings) over(c config.Config, path string) (config.Config, error) {
	err := c.LoadWithOverlay(path, s.overlayPath())
	c.Redis, c.ClickHouse = cmp.Or(s.redis, c.Redis), cmp.Or(s.clickHouse, c.ClickHouse)
	c.Data, c.GRPC, c.HTTP = cmp.Or(s.data, c.Data), cmp.Or(s.grpc, c.GRPC), cmp.Or(s.http, c.HTTP)
	c.API = cmp.Or(s.api, c.API)
	if len(s.kafka) > 0 {
		c.Kafka = s.kafka
	}
	return c, err
}

func newLogger(c config.Log) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.Level}
	if c.JSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

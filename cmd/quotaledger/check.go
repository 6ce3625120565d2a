package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"quotaledger/internal/output"
	"quotaledger/policy"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

func newCheckCommand(s *settings) *cobra.Command {
	request := &quotaledgerv1.CheckRequest{}
	var count uint
	cmd := &cobra.Command{
		Use:   "check [TENANT]",
		Short: "Ask an enforcer whether a call may proceed",
		Long: `Ask an enforcer whether a call may proceed, as a gateway would. The check is real:
it is recorded, and charged if allowed. A denial is an answer, and exits with 0.`,
		Example: `  quotaledger check acme --method POST --path /invoices
  quotaledger check acme --usage tokens=400 --attribute model=big --reserve --format json
  quotaledger check acme --count 20`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Tenant, "tenant", "", "the tenant, in place of the argument")
	flags.StringVar(&request.App, "app", "", "the tenant's app")
	flags.StringVar(&request.Method, "method", "", "the call's HTTP method")
	flags.StringVar(&request.Path, "path", "", "the call's path")
	flags.StringVar(&request.Endpoint, "endpoint", "", "an endpoint's name, in place of method and path")
	flags.StringToStringVar(&request.Attributes, "attribute", nil, "attributes, as `KEY=VALUE`")
	usageFlag(flags, &request.Usage, "amounts, as `METER=UNITS`")
	flags.BoolVar(&request.Reserve, "reserve", false, "the usage is an estimate: answer with a ticket for settle")
	flags.Int32Var(&request.Priority, "priority", 0, "a higher one leaves a queue first")
	flags.StringVar(&request.IdempotencyKey, "idempotency-key", "", "a repeat with the same key is charged once")
	flags.StringVar(&request.TraceId, "trace-id", "", "stored with the decision")
	flags.UintVar(&count, "count", 1, "how many times to ask")
	format := formatFlag(cmd)
	s.withEnforcer(cmd, func(ctx context.Context, args []string, enforcer quotaledgerv1.EnforcerClient) error {
		if len(args) > 0 {
			request.Tenant = args[0]
		}
		var rows *output.Rows
		for range count {
			answer, err := enforcer.Check(ctx, request)
			if err != nil && rows == nil {
				return err
			} else if err != nil {
				return errors.Join(err, rows.Close())
			}
			if rows == nil {
				rows = output.New(cmd.OutOrStdout(), *format,
					"allowed", "reason", "denied_by", "retry_after", "limits", "degraded", "policy_version", "decision_id", "ticket", "detail")
			}
			rows.Add(output.Bool(answer.GetAllowed()), output.Text(answer.GetReason()), output.Text(answer.GetDeniedBy()),
				output.Duration(answer.GetRetryAfter().AsDuration()), limitsCell(answer.GetLimits(), *format), output.Bool(answer.GetDegraded()),
				output.Int(answer.GetPolicyVersion()), output.Text(answer.GetDecisionId()), output.Text(answer.GetTicket()), output.Text(answer.GetDetail()))
		}
		if rows == nil {
			return usagef("--count must be at least 1")
		}
		return rows.Close()
	})
	return cmd
}

func limitsCell(limits []*quotaledgerv1.LimitStatus, format output.Format) output.Cell {
	type limitJSON struct {
		Name      string `json:"name"`
		Limit     int64  `json:"limit"`
		Remaining int64  `json:"remaining"`
		Reset     string `json:"reset"`
		// The rest is set on a money meter.
		Currency        string `json:"currency,omitempty"`
		LimitAmount     string `json:"limit_amount,omitempty"`
		RemainingAmount string `json:"remaining_amount,omitempty"`
	}
	var phrases []string
	list := []limitJSON{}
	for _, l := range limits {
		left := fmt.Sprintf("%d of %d left", l.GetRemaining(), l.GetLimit())
		switch {
		case l.LimitAmount != nil:
			left = fmt.Sprintf("%s of %s %s left", l.GetRemainingAmount(), l.GetLimitAmount(), l.GetCurrency())
		case l.Currency != nil, format == output.Table && l.GetLimit() >= policy.Unbounded:
			left = "unlimited"
		}
		phrases = append(phrases, l.GetName()+": "+left)
		list = append(list, limitJSON{
			l.GetName(), l.GetLimit(), l.GetRemaining(), output.Seconds(l.GetReset_().AsDuration()),
			l.GetCurrency(), l.GetLimitAmount(), l.GetRemainingAmount(),
		})
	}
	if format != output.JSONLines {
		return output.Text(strings.Join(phrases, "; "))
	}
	encoded, _ := json.Marshal(list) // Strings and integers always encode.
	return output.JSON(encoded)
}

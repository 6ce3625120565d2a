package main

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
)

func newRebuildCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use:   "rebuild",
		Short: "Fill an empty ClickHouse from the log",
		Long: `Creates the database and its views, and records everything that Kafka holds now. It deletes nothing,
resumes where it was stopped, and exits 1 naming each gap if the log lacks entries. The new ledger has
no watermark, so nothing is repaired or closed from it, until a recorder is pointed at it and has caught up.`,
		Example: `  quotaledger rebuild --clickhouse clickhouse://USER:PASSWORD@HOST:9000/quotaledger_new`,
		Args:    cobra.NoArgs,
		RunE: s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
			ctx := cmd.Context()
			main, err := stores.Recorder(ctx)
			if err != nil {
				return err
			}
			regional, _, err := stores.RegionalRecorders(ctx)
			if err != nil {
				return err
			}
			progress := rebuildProgress{out: cmd.ErrOrStderr(), began: time.Now()}
			for _, recorder := range slices.Insert(regional, 0, main) {
				progress.earlier = progress.total
				if err := recorder.CatchUp(ctx, progress.report); ctx.Err() != nil {
					return fmt.Errorf("stopped with %d records left; run it again to resume", progress.left)
				} else if err != nil {
					return err
				}
			}
			store, err := stores.ClickHouse(ctx)
			if err != nil {
				return err
			}
			biller, err := stores.Biller(ctx)
			if err == nil {
				err = biller.SaveBalances(ctx)
			}
			if err != nil {
				return err
			}
			streams, err := store.Streams(ctx)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Recorded %d records in %s. The ledger has %d streams.\n",
				progress.total, time.Since(progress.began).Round(100*time.Millisecond), len(streams))
			var gaps int
			for _, stream := range streams {
				for _, gap := range stream.Gaps {
					fmt.Fprintf(cmd.OutOrStdout(), "stream %s lacks %s\n", stream.Name, gap)
				}
				gaps += len(stream.OpenGaps())
			}
			// A stream whose entries have all expired shows no gap, so ask Kafka what it has deleted.
			expired, checkpointed, err := main.Offsets().Expired(ctx)
			for i := 0; i < len(regional) && err == nil; i++ {
				var more int64
				more, _, err = regional[i].Offsets().Expired(ctx)
				expired += more
			}
			switch {
			case err != nil:
				return err
			case expired > 0 && !checkpointed:
				return fmt.Errorf("%d records have expired from Kafka, and no checkpoint has their usage, so this ledger lacks it; keep the old one, and set topics.retention so that its recorders write checkpoints", expired)
			case expired > 0:
				fmt.Fprintf(cmd.OutOrStdout(), "%d records had expired. Their usage comes from checkpoints, and `decisions` lacks them.\n", expired)
			}
			if gaps > 0 {
				return fmt.Errorf("gaps that nobody has abandoned: %d; an enforcer's holds the watermark until `quotaledger streams abandon` gives it up", gaps)
			}
			return nil
		}),
	}
}

// rebuildProgress prints a line every two seconds, which suits a terminal and a log alike.
type rebuildProgress struct {
	out            io.Writer
	began, printed time.Time
	// earlier counts the records of the clusters that are done.
	earlier, total, left int64
}

func (p *rebuildProgress) report(left int64) {
	p.total, p.left = max(p.total, p.earlier+left), left
	if p.total == 0 || left > 0 && time.Since(p.printed) < 2*time.Second {
		return
	}
	p.printed = time.Now()
	done := p.total - left
	line := fmt.Sprintf("%3d%%  %d of %d records", 100*done/p.total, done, p.total)
	if done > 0 && left > 0 {
		line += fmt.Sprintf(", about %s left", time.Duration(float64(time.Since(p.began))*float64(left)/float64(done)).Round(time.Second))
	}
	fmt.Fprintln(p.out, line)
}

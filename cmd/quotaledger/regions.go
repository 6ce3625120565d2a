package main

import (
	"slices"
	"time"

	"github.com/spf13/cobra"

	"quotaledger/internal/node"
	"quotaledger/internal/output"
	"quotaledger/ledger/clickhouse"
	"quotaledger/policy"
)

func newRegionsCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "regions",
		Short: "List the regions, with their weights and watermarks",
		Long: `A region is "listed" if the policy in force names it, or names none. One that the policy has dropped
keeps its shares and holds back billing until it is "retired".`,
		Example: `  quotaledger regions
  quotaledger regions retire ap --reason "the site is closed"`,
		Args: cobra.NoArgs,
	}
	format := formatFlag(cmd)
	cmd.RunE = s.withStores(func(cmd *cobra.Command, _ []string, stores *node.Stores) error {
		known, err := readRegions(cmd, stores)
		if err != nil {
			return err
		}
		rows := output.New(cmd.OutOrStdout(), *format, "region", "state", "weight", "watermark")
		for _, r := range known {
			mark := output.Text("")
			if r.watermark > 0 {
				mark = output.Time(r.watermark.Time())
			}
			rows.Add(output.Text(r.Name), output.Text(r.state), output.Int(r.Weight), mark)
		}
		return rows.Close()
	})
	cmd.AddCommand(newRetireCommand(s))
	return cmd
}

// The states of a region.
const (
	regionListed  = "listed"
	regionDropped = "dropped"
	regionRetired = "retired"
)

type knownRegion struct {
	policy.Region
	state     string
	watermark policy.Instant
}

// readRegions lists those that the policy in force or the ledger knows of.
func readRegions(cmd *cobra.Command, stores *node.Stores) ([]knownRegion, error) {
	ctx := cmd.Context()
	history, _, err := stores.History(ctx)
	if err != nil {
		return nil, err
	}
	store, err := stores.ClickHouse(ctx)
	if err != nil {
		return nil, err
	}
	marks, err := store.Watermarks(ctx)
	if err != nil {
		return nil, err
	}
	retired, err := store.Retired(ctx)
	if err != nil {
		return nil, err
	}
	var known []knownRegion
	add := func(region policy.Region, state string) {
		if slices.ContainsFunc(known, func(k knownRegion) bool { return k.Name == region.Name }) {
			return
		}
		k := knownRegion{Region: region, state: state}
		if i := slices.IndexFunc(marks, func(m clickhouse.RegionWatermark) bool { return m.Region == region.Name }); i >= 0 {
			k.watermark = marks[i].Time
		}
		known = append(known, k)
	}
	add(policy.Region{Name: stores.Config.Region}, regionListed)
	if release := history.At(policy.InstantOf(time.Now())); release != nil && len(release.Policy.Regions) > 0 {
		known = nil
		for _, region := range release.Policy.Regions {
			add(region, regionListed)
		}
	}
	for _, name := range retired {
		add(policy.Region{Name: name}, regionRetired)
	}
	for _, mark := range marks {
		add(policy.Region{Name: mark.Region}, regionDropped)
	}
	// A region that never ran has no watermark, and still has a share of the windows that it was listed for.
	for version := uint32(1); history.Latest() != nil && version <= history.Latest().Version; version++ {
		if release := history.Release(version); release != nil && release.Effective <= policy.InstantOf(time.Now()) {
			for _, region := range release.Policy.Regions {
				add(policy.Region{Name: region.Name}, regionDropped)
			}
		}
	}
	return known, nil
}

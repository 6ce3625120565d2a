package dev

import (
	"testing"

	"quotaledger/ledger/release"
)

func TestARollbackStandsUntilTheFileChanges(t *testing.T) {
	good, bad, other := release.Checksum{1}, release.Checksum{2}, release.Checksum{3}
	fate := fileFate{checksum: bad}
	for i, step := range []struct {
		release  release.Release
		undoneBy uint32
	}{
		{release.Release{Checksum: good, Reason: "published from policy.yaml"}, 0},
		{release.Release{Checksum: bad, Reason: "published from policy.yaml"}, 0},
		{release.Release{Checksum: good, Restores: 1}, 3},
		{release.Release{Checksum: bad, Restores: 2}, 0},
		{release.Release{Checksum: good, Restores: 3}, 5},
		{release.Release{Checksum: other, Reason: "by a command"}, 5},
		{release.Release{Checksum: good, Reason: "published from policy.yaml"}, 0},
		{release.Release{Checksum: other, Restores: 6}, 0},
	} {
		step.release.Version = uint32(i + 1)
		if fate.follow(&step.release); fate.undoneBy != step.undoneBy {
			t.Errorf("after version %d the file is undone by %d, want %d", i+1, fate.undoneBy, step.undoneBy)
		}
	}
}

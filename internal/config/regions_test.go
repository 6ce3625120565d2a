package config_test

import (
	"fmt"
	"strings"
	"testing"

	"quotaledger/internal/config"
)

func TestRegionsAreChecked(t *testing.T) {
	const two = `{us: {redis: "redis://:hunter2@a"}, eu: {redis: "redis://b", kafka: ["k:9092"]}}`
	for _, c := range []struct{ region, redis, regions, want string }{
		{"eu", "", two, "<nil> redis://b"},
		{"eu", "redis://near", two, "<nil> redis://near"},
		{"ap", "", two, `region is "ap", which is not among regions: eu, us`},
		{"us", "redis://b", two, `redis is that of region "eu"`},
		{"us", "", `{us: {}}`, "regions.us has no redis"},
		{"us", "", `{us: {redis: "redis://a"}, eu: {redis: "redis://a"}}`, "have the same redis"},
		{"us", "", `{us: {reddis: "redis://:hunter2@a"}}`, "write it as"},
	} {
		t.Setenv("QUOTALEDGER_REGION", c.region)
		t.Setenv("QUOTALEDGER_REDIS", c.redis)
		t.Setenv("QUOTALEDGER_REGIONS", c.regions)
		settings := config.Default()
		err := settings.Load("")
		if got := fmt.Sprint(err, " ", settings.Redis); !strings.Contains(got, c.want) || strings.Contains(got, "hunter2") {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

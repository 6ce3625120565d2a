//go:build real

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"quotaledger/test/servers"
)

func TestThePersonOnCallIsToldOfAnOutageAndOfAnEnforcerThatIsCutOff(t *testing.T) {
	t.Parallel()
	redis, err := servers.StartRedis(t.TempDir(), nil)
	must(t, err)
	t.Cleanup(redis.Kill)
	s := &consoleSystem{system: startSystem(t, stores{redis: redis.URL(), env: []string{"QUOTALEDGER_ENFORCER_REDIS_WAIT=1s"}})}
	s.console = s.dev
	edge := s.startEnforcer("edge")
	s.expectOneOutageAcrossEnforcers(redis, edge)
	s.expectARollbackToMiss(edge)
}

// expectOneOutageAcrossEnforcers freezes Redis. One enforcer gets a single call, one gets none, and one of them is killed meanwhile.
func (s *consoleSystem) expectOneOutageAcrossEnforcers(redis *servers.Redis, edge *process) {
	t := s.t
	s.awaitRows("SELECT count() FROM streams WHERE kind = 'enforcer'", "(2)")
	redis.Pause()
	frozen := time.Now().UnixMicro()
	outage := fmt.Sprintf(" FROM outages WHERE ongoing OR toUnixTimestamp64Micro(ended_at) > %d", frozen)
	s.awaitRows("SELECT enforcers, ongoing, repaired_at IS NULL"+outage, "(['dev','edge'],true,1)")
	s.expectPage("operator", "outages", 200, "still lasts", "so far", "not yet")
	s.run("outages", "--since", "1ms", "--format", "json").expect(0, `"ongoing":true`)
	called := time.Now().UnixMicro()
	equal(t, "degraded", send(t, 1, 1, &request{Tenant: "acme"}, s.dev).degraded(), 1)
	edge.Kill()
	thawed := time.Now().UnixMicro()
	redis.Resume()
	edge.start()

	// Redis was lost three renewals of a second each before the ledger knew, and so before the call.
	s.awaitRows(fmt.Sprintf("SELECT toUnixTimestamp64Micro(started_at) < %d, toUnixTimestamp64Micro(ended_at) >= %d, repaired_at >= ended_at, ongoing, enforcers, admitted",
		called-2e6, thawed)+outage, "(1,1,1,false,['dev','edge'],1)")
	began := strings.Trim(s.rows("SELECT toString(toDateTime(started_at, 'UTC'))" + outage)[0], "(')")
	s.expectPage("operator", "outages", 200, began, "default 2 acme 1 0 0")
	s.run("outages", "--format", "json").expect(0, strings.Replace(began, " ", "T", 1), `"ongoing":false`)
}

// expectARollbackToMiss starts an enforcer again without Kafka, so that the ledger has no open stream of it.
func (s *consoleSystem) expectARollbackToMiss(edge *process) {
	t := s.t
	s.run("policy", "publish", s.variant("later", "100/day", "120/day"), "--reason", "later", "--effective", time.Now().Add(time.Hour).Format(time.RFC3339)).expect(0)
	s.expectPage("operator", "release?version=2", 200, "State scheduled")
	s.writePolicy(strings.ReplaceAll(standardPolicy(t), "100/day", "1/day"))
	s.awaitRows("SELECT enforcer FROM streams WHERE state = 'open' AND policy_version = 3 ORDER BY enforcer", "('dev') ('edge')")
	edge.stop()
	edge.Args = append(edge.Args, "--kafka", freeAddr(t))
	edge.start()

	var clicks sync.WaitGroup
	for range 2 {
		clicks.Go(func() {
			status, page := s.fetch("operator", http.MethodPost, "/console/rollback", "latest=3", "Content-Type", "application/x-www-form-urlencoded")
			if status != http.StatusOK || !strings.Contains(words(page), "Release 4 Reason") {
				t.Errorf("a click got %d and:\n%s", status, words(page))
			}
		})
	}
	clicks.Wait()
	s.post("/console/rollback", "latest=4", http.StatusConflict)
	eventually(t, "the console counts both enforcers", func() bool {
		_, page := s.fetch("operator", http.MethodGet, "/console/releases", "")
		return strings.Contains(words(page), "Release 4 is in force at 1 of 2 enforcers") && strings.Contains(page, "is running, but is cut off")
	})
	s.expectPage("operator", "releases", 200, "edge default 3 20", "went back already",
		"in force; has the policy of release 1", "rolled back by release 4", "cancelled by release 3", "superseded by release 3")
	s.expectPage("operator", "", 200, "1 of 2")
	s.run("policy", "status").expect(0, "at 1 of 2 enforcers", `"edge" in region "default" was last heard at 20`, "on version 3")

	s.dev.stop()
	s.dev.start()
	equal(t, "dev says why it leaves the file", strings.Contains(s.dev.output(), "was rolled back"), true)
	s.run("policy", "rollback", "--wait", "0s").expect(0, "version 5, with the policy of version 3", "of 2 enforcers", "on version 3")
}

//go:build !real

// These tests bring their own embedded stores, so `make test-real` would only repeat them.

package e2e

import (
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestDevKeepsItsBooksAndLeavesNoChild(t *testing.T) {
	t.Parallel()
	s := withoutStores(t, stores{})
	acme := &request{Tenant: "acme"}
	var received answers
	for _, end := range []func(){s.dev.Kill, s.dev.stop} {
		s.dev.start()
		s.dev.awaitHealthy()
		s.verify()
		received = append(received, send(t, 30, 1, acme, s.dev)...)
		engine, err := url.Parse(s.writtenConfig().ClickHouse)
		must(t, err)
		end()
		eventually(t, "the ClickHouse child has ended", func() bool {
			conn, err := net.Dial("tcp", engine.Host)
			if err == nil {
				conn.Close()
			}
			return err != nil
		})
	}

	s.dev.start()
	s.dev.awaitHealthy()
	s.openLedger(s.writtenConfig().ClickHouse)
	received = append(received, s.exhaust(s.dev)...)
	equal(t, "allowed over three runs", received.allowed(), 100)
	equal(t, "decisions that no caller heard", s.expectRecorded(received), 0)
	equal(t, "the release after two restarts", fmt.Sprint(received[len(received)-1].PolicyVersion), "1")
	// After a kill, ClickHouse could still be writing to the folder as it is removed.
	s.dev.stop()
}

func TestTheDemoDoesTheMainJob(t *testing.T) {
	t.Parallel()
	run(t, unhurried, "demo", "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0").expect(0, "borrowed", "overage", "quotaledger.period.closed.v1",
		"hooli       60 calls: 50 allowed, 10 denied (quota)", "hooli       60 calls: 60 allowed", "purchase", "5.50", "verify")
}

// The page's blocks run as typed, in an empty folder. Only the ports, the waits and acme's time zone differ.
func TestGettingStartedWorksAsWritten(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	s := &system{t: t}
	s.dev = &process{t: t, system: s, data: filepath.Join(r.dir, ".quotaledger"), grpc: freeAddr(t), http: freeAddr(t)}
	dev := s.dev
	r.env = slices.Concat(r.env, unhurried, []string{"QUOTALEDGER_GRPC=" + dev.grpc, "QUOTALEDGER_HTTP=" + dev.http})
	r.read("127.0.0.1:8080", dev.http)

	var printed string
	for _, block := range fenced.FindAllStringSubmatch(readFile(t, "docs/getting-started.md"), -1) {
		switch kind, text := block[1], block[2]; {
		case kind == "yaml":
			// In this zone, the month cannot end during the test.
			r.save("policy.yaml", text+"\ntenants: {acme: {timezone: "+noon.Location().String()+"}}\n")
		case strings.HasPrefix(text, "quotaledger dev"):
			dev.Args, dev.Env = []string{"sh", "-c", `cd "$0" && exec ` + text, r.dir}, r.env
			dev.Log, dev.Ready = filepath.Join(r.dir, "dev.log"), dev.saidReady
			dev.start()
			defer dev.stop()
			s.awaitProof()
		default:
			printed += r.shell(text).expect(0).stdout
		}
	}
	must(t, dev.probe("/console/"))

	// What the page says will happen.
	cells := strings.Join(strings.FieldsFunc(printed, func(r rune) bool { return strings.ContainsRune(" \n|│", r) }), " ")
	for _, want := range []string{`"allowed":true`, "false quota", "acme 5 3 2", "1.00"} {
		if !strings.Contains(cells, want) {
			t.Errorf("want %q in:\n%s", want, printed)
		}
	}
	denial := regexp.MustCompile(`Z (\w+-\d+) false quota`).FindStringSubmatch(cells)
	if denial == nil || !strings.Contains(r.shell("quotaledger explain "+denial[1]).expect(0).stdout, `by limit "monthly"`) {
		t.Errorf("the denial %q is not explained", denial)
	}
}

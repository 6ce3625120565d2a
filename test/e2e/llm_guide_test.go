//go:build real

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"quotaledger/test/servers"
	"quotaledger/test/storetest"
)

func TestTheLLMGuideWorksAsWritten(t *testing.T) {
	t.Parallel()
	const page = "llm.md"
	commands := strings.Split(strings.TrimSpace(strings.ReplaceAll(strings.Join(blocks(t, page, "sh"), ""), "\\\n", "")), "\n")
	if len(commands) >= 10 {
		t.Errorf("the guide has %d commands, and promises under ten", len(commands))
	}
	next := func(words string) string {
		t.Helper()
		if len(commands) == 0 || !strings.Contains(commands[0], words) {
			t.Fatalf("the guide's next command lacks %q: %q", words, commands)
		}
		command := commands[0]
		commands = commands[1:]
		return command
	}
	equal(t, "the first command, by which every test gets its binary", next("make"), "make install")

	// The reader's folder stands for the checkout, with free ports in place of the usual ones.
	r := newReader(t)
	gateway, upstream, grpc, http := freeAddr(t), freeAddr(t), freeAddr(t), freeAddr(t)
	root, err := filepath.Abs("../..")
	must(t, err)
	must(t, os.MkdirAll(r.path("deploy/envoy"), 0o700))
	r.save("deploy/envoy/llm.yaml", servers.EnvoyOnPorts(patientEnvoy(t, "llm.yaml"), gateway, upstream, grpc))
	r.save("policy.yaml", blocks(t, page, "yaml")[0])
	r.shell("quotaledger policy check --strict policy.yaml").expect(0)
	r.read("127.0.0.1:10000", gateway)
	r.env = append(r.env, unhurried...)
	terminal := func(name, script string, ready func(*servers.Process) error) *servers.Process {
		p := &servers.Process{Args: []string{"/bin/sh", "-c", `cd "$0" && exec ` + script, r.dir}, Env: r.env, Log: r.path(name + ".log")}
		p.Ready = func() error { return ready(p) }
		must(t, p.Start())
		t.Cleanup(func() {
			if p.Stop(); t.Failed() {
				t.Logf("the log of %s ends with:\n%s", name, p.Tail())
			}
		})
		return p
	}
	listens := func(address string) func(*servers.Process) error {
		return func(*servers.Process) error { return servers.Listens(address)() }
	}

	// go run would not pass a signal on, so its program is built and then run.
	runIn(t, root, nil, "go", "build", "-o", r.path("standin"), strings.TrimPrefix(next("go run "), "go run ")).expect(0)
	provider := terminal("standin", "./standin -listen "+upstream, listens(upstream))
	terminal("dev", next("quotaledger dev")+" --grpc "+grpc+" --http "+http, func(p *servers.Process) error {
		return (&process{Process: servers.Process{Log: p.Log}}).saidReady()
	})
	envoy := "env -u OPENAI_API_KEY -u ANTHROPIC_API_KEY " + storetest.Program(t, "envoy")
	terminal("envoy", envoy+strings.TrimPrefix(next("envoy -c"), "envoy")+" --disable-hot-restart --concurrency 1", listens(gateway))

	r.shell(next("curl")).expect(0, `"finish_reason":"stop"`, "data: [DONE]")
	eventually(t, "the stand-in prints its counts", func() bool { return strings.Contains(provider.Tail(), "4 input and 2000 output tokens") })
	r.shell(next("curl")).expect(0, "429", "x-should-retry: false", "insufficient_quota")
	r.shell(next("quotaledger verify")).expect(0)
	bill := r.shell(next("quotaledger billing preview")).expect(0).stdout
	spaces := regexp.MustCompile(` +`)
	for line := range strings.Lines(spaces.ReplaceAllString(blocks(t, page, "text")[0], " ")) {
		if !strings.Contains(spaces.ReplaceAllString(bill, " "), strings.TrimSpace(line)) {
			t.Errorf("the guide's bill has the line %q, and the real one is:\n%s", line, bill)
		}
	}
	equal(t, "commands that were not typed", strings.Join(commands, "\n"), "")

	r.save("call.py", strings.ReplaceAll(blocks(t, page, "python")[0], "127.0.0.1:10000", gateway))
	r.shell(`env -i PATH="$PATH" HOME="$PWD" `+storetest.Program(t, "llm-python")+" call.py").expect(0, "the the the")
}

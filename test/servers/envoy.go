package servers

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Envoy is a running Envoy. Its Log has the access log too.
type Envoy struct {
	Process
	// Addr is where it listens.
	Addr string
}

// EnvoyOnPorts moves the text of a file of deploy/envoy to other addresses on 127.0.0.1. The enforcer's is that of its gRPC port.
func EnvoyOnPorts(config, listener, backend, enforcer string) string {
	addresses := map[string]string{"10000": listener, "9000": backend, "8081": enforcer}
	return regexp.MustCompile(`port_value: (10000|9000|8081)\b`).ReplaceAllStringFunc(config, func(field string) string {
		return "port_value: " + strings.TrimPrefix(addresses[strings.TrimPrefix(field, "port_value: ")], "127.0.0.1:")
	})
}

// StartEnvoy runs Envoy with one worker on the text of a file of deploy/envoy, listening on a free port.
func StartEnvoy(dir, config, backend, enforcer string) (*Envoy, error) {
	program, err := Program("envoy")
	if err != nil {
		return nil, err
	}
	e := &Envoy{}
	if e.Addr, err = FreeAddr(); err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "envoy-"+strings.TrimPrefix(e.Addr, "127.0.0.1:"))
	if err := os.WriteFile(path+".yaml", []byte(EnvoyOnPorts(config, e.Addr, backend, enforcer)), 0o600); err != nil {
		return nil, err
	}
	e.Args = []string{program, "-c", path + ".yaml", "--disable-hot-restart", "--concurrency", "1", "--file-flush-interval-msec", "100", "--log-level", "error"}
	e.Env = []string{"OPENAI_API_KEY=key-for-openai", "ANTHROPIC_API_KEY=key-for-anthropic"} // Never the developer's own.
	e.Log, e.Ready = path+".log", Listens(e.Addr)
	return e, e.Start()
}

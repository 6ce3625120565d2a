//go:build real

package e2e

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

// pod is what the tests read of a pod's template.
type pod struct {
	Metadata struct{ Annotations map[string]string }
	Spec     struct {
		Containers []struct {
			Name   string
			Args   []string
			Env    []struct{ Name, Value string }
			Mounts []struct {
				Name    string
				Path    string `yaml:"mountPath"`
				SubPath string `yaml:"subPath"`
			} `yaml:"volumeMounts"`
		}
		Volumes []struct {
			Name   string
			Secret struct {
				Name string `yaml:"secretName"`
			}
		}
	}
}

// chart is the Helm chart, rendered.
type chart struct {
	text, config string
	pods         map[string]pod
}

func renderChart(t *testing.T, flags ...string) chart {
	t.Helper()
	c := chart{text: tool(t, "helm", append([]string{"template", "limits", "deploy/helm/quotaledger"}, flags...)...), pods: map[string]pod{}}
	for document := range strings.SplitSeq(c.text, "\n---\n") {
		var object struct {
			Data map[string]string
			Spec struct{ Template pod }
		}
		must(t, yaml.Unmarshal([]byte(document), &object))
		c.config += object.Data["config.yaml"]
		for _, container := range object.Spec.Template.Spec.Containers {
			c.pods[container.Name] = object.Spec.Template
		}
	}
	return c
}

// start runs each container as a process, since there is no cluster here. secret returns the folder that a Secret was made from.
func (c chart) start(s *system, secret func(name string) string) map[string]*process {
	t := s.t
	t.Helper()
	tool(t, "kubernetes-validate", "--strict", save(t, "chart.yaml", c.text))
	started := map[string]*process{}
	for name, pod := range c.pods {
		folders := map[string]string{"config": filepath.Dir(save(t, "config.yaml", c.config))}
		for _, volume := range pod.Spec.Volumes {
			if volume.Secret.Name != "" {
				folders[volume.Name] = secret(volume.Secret.Name)
			}
		}
		// A file that is mounted by subPath is never updated, so no variable may depend on one.
		container := pod.Spec.Containers[0]
		var mounts []string
		for _, mount := range container.Mounts {
			if folder := folders[mount.Name]; folder != "" && mount.SubPath == "" {
				mounts = append(mounts, mount.Path, folder)
			}
		}
		// The test's own folder and loopback ports come last, and so win.
		p := s.newProcess("pod-"+name, container.Args...)
		for _, variable := range container.Env {
			p.Env = append(p.Env, variable.Name+"="+strings.NewReplacer(mounts...).Replace(variable.Value))
		}
		p.start()
		started[name] = p
	}
	return started
}

func TestTheHelmChartServesWithTheFirstReleasesValues(t *testing.T) {
	t.Parallel()
	s := startSystem(t, stores{})
	written, err := os.ReadFile(s.config())
	must(t, err)
	var config map[string]any
	must(t, yaml.Unmarshal(written, &config))
	s.dev.stop()
	// `helm upgrade --reuse-values` brings none of the later defaults.
	values, err := json.Marshal(map[string]any{"image": "quotaledger:test", "secret": "quotaledger", "config": config, "configFile": nil, "api": nil, "console": nil})
	must(t, err)
	file := save(t, "values.json", string(values))
	tool(t, "helm", "lint", "--strict", "deploy/helm/quotaledger", "--values", file)

	pods := renderChart(t, "--values", file).start(s, nil)
	equal(t, "containers", strings.Join(slices.Sorted(maps.Keys(pods)), " "), "enforcer ledger")
	pods["enforcer"].awaitHealthy()
	must(t, pods["ledger"].probe("/console/"))
	equal(t, "calls allowed", send(t, 3, 1, &request{Tenant: "acme"}, pods["enforcer"]).allowed(), 3)
	pods["enforcer"].stop()
	s.awaitRows("SELECT count(), (SELECT countIf(state != 'closed') FROM streams) FROM decisions", "(3,0)")
}

// chartOfInit renders the chart as the manual installs it, for a config that init wrote.
func chartOfInit(t *testing.T, config string, flags ...string) chart {
	t.Helper()
	_, written, _ := strings.Cut(readFile(t, "docs/deploying.md"), "\nhelm install limits deploy/helm/quotaledger ")
	written, _, _ = strings.Cut(written, "\n")
	return renderChart(t, append(strings.Fields(strings.ReplaceAll(written, "prod/config.yaml", config)), flags...)...)
}

func TestOnlyAChangeBeyondCallersAndKeysReplacesPods(t *testing.T) {
	t.Parallel()
	var configs []string
	for range 2 {
		dir := t.TempDir()
		run(t, nil, "init", dir).expect(0)
		configs = append(configs, filepath.Join(dir, "config.yaml"))
	}
	first, rekeyed, moved := chartOfInit(t, configs[0]), chartOfInit(t, configs[1]), chartOfInit(t, configs[0], "--set", "config.region=eu")
	equal(t, "the two configs differ", first.config != rekeyed.config, true)
	equal(t, "kinds of pod", len(first.pods), 4)
	for name, pod := range first.pods {
		equal(t, name+" stays for new callers and keys", maps.Equal(pod.Metadata.Annotations, rekeyed.pods[name].Metadata.Annotations), true)
		equal(t, name+" stays for another region", maps.Equal(pod.Metadata.Annotations, moved.pods[name].Metadata.Annotations), false)
	}
}

package node

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"reflect"
	"sync/atomic"
	"time"

	"quotaledger/internal/config"
)

// reloadEvery is how often the config file is read. Its content is compared, not its time: Kubernetes swaps a link.
const reloadEvery = 500 * time.Millisecond

// Reload says how a node learns of new trusted keys, callers and OIDC grants.
type Reload struct {
	// Paths are the config's files, some of which may be empty. Without any, nothing is reloaded.
	Paths []string
	// Load reads the config as the start did, with the environment and the flags.
	Load func() (config.Config, error)
	// Now asks for a reload without waiting for the file to change. It may be nil.
	Now <-chan os.Signal
}

// reloader is a node's watch on its config file.
type reloader struct {
	*Node
	paths []string
	// seen is the file's content at the latest look, and tried that of the latest reload.
	seen, tried []byte
	// others is the config as it was first read, without its lists. It is nil until then.
	others *config.Config

	failing atomic.Bool
	reloads atomic.Uint64
}

func (n *Node) addReloader() {
	r := &reloader{Node: n}
	n.metrics.MustRegister(
		total("quotaledger_config_reloads_total", "Times that changed keys, callers or OIDC grants were put in force.", r.reloads.Load),
		whether("quotaledger_config_reload_failing", "1 while the config file is refused, and the last good keys and callers stay in force.", r.failing.Load),
	)
	for _, path := range n.options.Reload.Paths {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			return // A pipe cannot be read twice.
		} else if path != "" {
			r.paths = append(r.paths, path)
		}
	}
	if len(r.paths) > 0 {
		n.tasks = append(n.tasks, r.watch)
	}
}

func (r *reloader) watch(ctx context.Context) error {
	ticker := time.NewTicker(reloadEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-r.options.Reload.Now:
			r.look(true)
		case <-ticker.C:
			r.look(false)
		}
	}
}

// read returns the files' content, or else why they cannot be read, which is compared in the same way.
func (r *reloader) read() (all []byte) {
	for _, path := range r.paths {
		text, err := os.ReadFile(path)
		all = fmt.Appendf(all, "%s\x00%v\x00", text, err)
	}
	return all
}

// look reloads a file that has changed and then stayed the same for two looks, so that it is not caught half-written.
func (r *reloader) look(asked bool) {
	text, before := r.read(), r.seen
	if r.seen = text; !asked && (!bytes.Equal(text, before) || bytes.Equal(text, r.tried)) {
		return
	}
	c, err := r.options.Reload.Load()
	if !bytes.Equal(r.read(), text) {
		return
	}
	r.tried = text
	if err == nil {
		err = r.apply(c, asked || r.failing.Load())
	}
	if r.failing.Store(err != nil); err != nil {
		r.log.Error("keeping the last good keys and callers, since the config cannot be reloaded", "files", r.paths, "cause", err)
	}
}

// apply puts all of a config's lists in force, or none. It logs that if they have changed, or if told to.
func (r *reloader) apply(c config.Config, tell bool) error {
	// A node that starts its roles afresh does so from its options.
	running, releases := &r.options.Config, r.stores.releases
	if len(c.Keys.Trusted) > 0 || len(running.Keys.Trusted) > 0 {
		if err := c.Keys.Trusted.Validate(); err != nil {
			return err
		}
	}
	if err := r.ports.guard.Reload(c.Access, c.Keys.Trusted); err != nil {
		return err
	}
	if releases != nil {
		_ = releases.SetTrust(c.Keys.Trusted) // It refuses only what Validate does.
	}
	before := *running
	if running.Keys.Trusted, running.Access.Auth, running.Access.Callers = c.Keys.Trusted, c.Access.Auth, c.Access.Callers; running.Access.OIDC.Issuer != "" {
		running.Access.OIDC.Grants = c.Access.OIDC.Grants
	}
	changed := !before.Keys.Trusted.Equal(running.Keys.Trusted) || !reflect.DeepEqual(before.Access, running.Access)
	if changed {
		r.reloads.Add(1)
	}
	if changed || tell {
		r.log.Info("reloaded the config", "keys", len(c.Keys.Trusted), "callers", len(c.Access.Callers), "grants", len(running.Access.OIDC.Grants))
	}
	c.Keys.Trusted, c.Access.Auth, c.Access.Callers, c.Access.OIDC.Grants = nil, "", nil, nil
	if r.others == nil {
		r.others = &c
	} else if !reflect.DeepEqual(*r.others, c) {
		r.log.Warn("the config has other changes than keys.trusted, callers and oidc.grants, and those wait for a restart", "files", r.paths)
	}
	return nil
}

package main

import (
	"os"
	"os/signal"
	"syscall"

	"quotaledger/internal/config"
	"quotaledger/internal/node"
)

// reload tells a server how to read its config again. From here on SIGHUP asks for that, and does not end the process.
func (s *settings) reload(defaults func() config.Config, path string) node.Reload {
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	return node.Reload{Paths: []string{path, s.overlayPath()}, Load: func() (config.Config, error) { return s.over(defaults(), path) }, Now: hangUps}
}

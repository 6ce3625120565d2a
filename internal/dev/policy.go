package dev

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"quotaledger/ledger/release"
	"quotaledger/policy"
)

const (
	watchEvery  = 200 * time.Millisecond
	publishWait = 30 * time.Second
)

// policyFile publishes a file as releases.
type policyFile struct {
	path     string
	keys     release.Throwaway
	releases *release.Log
	log      *slog.Logger
	// handled is the content that was last published or refused.
	handled []byte
}

func checkFile(path string) error {
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	if err == nil {
		_, err = policy.Parse(path, text)
	}
	return err
}

// publishFirst fails only if it leaves the log with no release at all.
func (f *policyFile) publishFirst(ctx context.Context) error {
	latest, err := f.releases.Latest(ctx)
	switch {
	case err != nil:
		return err
	case f.path == "" && latest == nil:
		return errors.New("the log has no policy yet; name one with --policy FILE")
	case f.path == "":
		return nil
	}
	text, err := os.ReadFile(f.path)
	if err == nil {
		err = f.publish(ctx, text)
	}
	if err != nil && latest != nil {
		f.refuse(err)
		return nil
	}
	return err
}

func (f *policyFile) publish(ctx context.Context, text []byte) error {
	if _, err := policy.Parse(f.path, text); err != nil {
		f.handled = text
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, publishWait)
	defer cancel()
	published, changed, err := f.keys.PublishIfChanged(ctx, f.releases, f.path, text)
	if err != nil {
		return err
	}
	f.handled = text
	if changed {
		f.log.Info("published the policy", "file", f.path, "version", published.Version)
	}
	return nil
}

func (f *policyFile) refuse(err error) {
	f.log.Error("the policy was not published, and the previous one stays in force", "cause", err)
}

// watch publishes a change once two reads agree on it, so that a file is never taken half saved.
func (f *policyFile) watch(ctx context.Context) {
	if f.path == "" {
		return
	}
	poll := time.NewTicker(watchEvery)
	defer poll.Stop()
	previous := f.handled
	for {
		select {
		case <-ctx.Done():
			return
		case <-poll.C:
		}
		text, err := os.ReadFile(f.path)
		if err != nil {
			continue // Some editors remove a file before they write it.
		}
		if bytes.Equal(text, previous) && !bytes.Equal(text, f.handled) {
			if err := f.publish(ctx, text); err != nil && ctx.Err() == nil {
				f.refuse(err)
			}
		}
		previous = text
	}
}

package dev

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"

	"quotaledger/internal/trial"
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
		err = f.publishUnlessRolledBack(ctx, text)
	}
	if err != nil && latest != nil {
		f.refuse(err)
		return nil
	}
	return err
}

// publishUnlessRolledBack lets a rollback stand until the file changes, as it does while dev runs.
func (f *policyFile) publishUnlessRolledBack(ctx context.Context, text []byte) error {
	fate := fileFate{checksum: release.ChecksumOf(text)}
	if _, err := f.releases.Walk(ctx, fate.follow, nil); err != nil {
		return err
	}
	if fate.undoneBy == 0 {
		return f.publish(ctx, text)
	}
	f.handled = text
	f.log.Warn("the policy file was rolled back, and is not published again until it changes", "file", f.path, "rollback_version", fate.undoneBy)
	return nil
}

// fileFate is what the releases, oldest first, did with the file's present text.
type fileFate struct {
	checksum release.Checksum
	// published says that the text was published, and that the file has had no other since.
	published bool
	// undoneBy is the rollback that then took the text out of force, or 0.
	undoneBy uint32
}

func (f *fileFate) follow(r *release.Release) {
	switch {
	case r.Checksum == f.checksum:
		f.published, f.undoneBy = f.published || r.Restores == 0, 0
	case trial.WentBack(r) && f.published:
		f.undoneBy = r.Version
	case strings.HasPrefix(r.Reason, "published from "): // So says release.Throwaway.
		f.published, f.undoneBy = false, 0
	}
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

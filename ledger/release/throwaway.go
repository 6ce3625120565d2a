package release

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"quotaledger/policy"
)

// Throwaway holds a key for every role, for use on one machine where there is no second person to approve.
type Throwaway struct {
	Author, Approver, Tenants Key
	Trust                     Trust
}

// ThrowawayKeys reads author.key, approver.key and tenants.key in dir, and makes those that are missing.
func ThrowawayKeys(dir string) (Throwaway, error) {
	var t Throwaway
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return t, fmt.Errorf("make the folder for keys: %w", err)
	}
	for i, key := range []*Key{&t.Author, &t.Approver, &t.Tenants} {
		path := filepath.Join(dir, string(roles[i])+".key")
		var err error
		if *key, err = ReadKey(path); errors.Is(err, fs.ErrNotExist) {
			*key = NewKey()
			err = key.Write(path)
		}
		if err != nil {
			return t, err
		}
		t.Trust = append(t.Trust, key.Trusted("dev-"+string(roles[i]), roles[i]))
	}
	return t, nil
}

// PublishIfChanged proposes, approves and publishes a policy, unless it is the latest release's, or
// the live one's beside a trial. It returns the latest release, and whether it is new.
func (t Throwaway) PublishIfChanged(ctx context.Context, log *Log, name string, document []byte) (*Release, bool, error) {
	latest, err := log.Latest(ctx)
	if err != nil || latest != nil && latest.Checksum == ChecksumOf(document) {
		return latest, false, err
	}
	if latest != nil && latest.Trial != nil {
		if live, err := log.Find(ctx, latest.RollbackTo); err != nil || live.Checksum == ChecksumOf(document) {
			return latest, false, err
		}
	}
	now := policy.InstantOf(time.Now())
	proposal, err := Propose(latest, Draft{Name: name, Document: document, Reason: "published from " + name}, t.Author, now)
	if err != nil {
		return latest, false, err
	}
	if _, err := proposal.Approve(log.Trust(), t.Approver, now); err != nil {
		return latest, false, err
	}
	published, err := log.Publish(ctx, proposal, policy.InstantOf(time.Now()))
	if err != nil {
		return latest, false, err
	}
	return published, true, nil
}

package release

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/kafka"
)

// startTenants returns the offset from which to read a tenants topic that the follower has not met before. That is
// past 0 only if the snapshot is proven to be of that topic. The History then has the snapshot.
func (f *Follower) startTenants(ctx context.Context, topicID string) (int64, error) {
	if f.rereading = nil; f.snapshot == nil {
		return 0, nil
	}
	m, unusable := f.snapshot.intactMark(topicID)
	if unusable == nil {
		// A topic that was restored from a backup keeps its id.
		if last, err := f.tenants.recordAt(ctx, m.Next-1); err != nil {
			return 0, err
		} else if last == nil || !bytes.Equal(fingerprint(last), m.Last) {
			unusable = errors.New("the topic does not have its last record")
		}
	}
	var topicIsWhole bool
	if unusable == nil && !maps.Equal(m.Keys, f.keys.forMark()) {
		first, err := f.tenants.recordAt(ctx, 0)
		if err != nil {
			return 0, err
		}
		unusable, topicIsWhole = errors.New("the keys that sign tenant records have changed"), first != nil && first.Offset == 0
	}
	if unusable == nil {
		unusable = f.snapshot.load(m.Bytes, f.takeSaved)
	}
	if unusable == nil {
		for id, at := range m.Refused {
			f.signatures.refuse(keyUse{id, Tenants}, at)
		}
		f.saved(f.snapshot.resume(m))
		return m.Next, nil
	}
	if !errors.Is(unusable, os.ErrNotExist) {
		f.options.Logger.Warn("reading all tenant records again, since their snapshot cannot be used", "folder", f.options.Dir, "cause", unusable)
	}
	// An enforcer must not forget a suspension or a block because Kafka has. Where the topic has them all, it alone
	// gives the order, since a newly trusted key's records belong among the saved ones.
	if !topicIsWhole && !f.options.NoSavedReleases {
		f.loadTenants()
	}
	f.saved(f.snapshot.begin(topicID))
	return 0, nil
}

// loadLost gives the History the records that the topic once had. They come before all others.
func (f *Follower) loadLost() {
	path := f.snapshot.path + lostSuffix
	if size, err := loadBatches(path, 0, math.MaxInt64, f.takeSaved); err != nil {
		f.ignored.Add(1)
		f.options.Logger.Error("cannot read all the saved tenant records that Kafka has lost", "file", path, "cause", err)
	} else if size > 0 {
		f.options.Logger.Warn("obeying saved tenant records that Kafka had lost; once it has all that should count, delete the file and restart", "file", path)
	}
}

// loadTenants gives the History all of the snapshot, without asking Kafka whether it is true.
func (f *Follower) loadTenants() {
	if err := f.snapshot.load(math.MaxInt64, f.takeSaved); err != nil {
		f.ignored.Add(1)
		f.options.Logger.Error("the end of the saved tenant records is lost, until Kafka gives them again", "folder", f.options.Dir, "cause", err)
	}
}

// takeSaved does not verify the signature, which was done before it was saved. Only whether its key still counts can have changed.
func (f *Follower) takeSaved(b *loggedBatch) {
	err := f.keys.check(b)
	if err == nil {
		err = f.addBatch(b)
	}
	if errors.Is(err, ErrNewerFormat) {
		f.markIncomplete(fmt.Errorf("a saved record of the %s topic: %w", kafka.Tenants, err))
	} else if err != nil {
		f.ignored.Add(1)
		f.noteRefusal(err)
		f.options.Logger.Warn("ignoring saved tenant records", "cause", err)
	}
}

// takeTenants saves whatever was rightly signed, even if this build cannot use it, since a later one may.
func (f *Follower) takeTenants(records []*kgo.Record, last *kgo.Record) {
	batches := f.keys.trust.judge(records)
	for i := range batches {
		err := batches[i].refusal
		if err == nil {
			err = f.addBatch(&batches[i])
		}
		if err != nil {
			f.ignore(kafka.Tenants, records[i].Offset, err)
		} else if f.rereading != nil && records[i].Offset < f.rereading.until {
			if err := f.rereading.check(&batches[i]); err != nil {
				f.markIncomplete(err)
			}
		}
	}
	if f.rereading != nil && last.Offset+1 >= f.rereading.until {
		f.rereading = nil
	}
	if f.snapshot != nil {
		f.saved(f.snapshot.add(batches, last.Offset+1, fingerprint(last)))
	}
}

func (f *Follower) saved(err error) {
	if err != nil {
		f.options.Logger.Error("cannot save tenant records; a start without Kafka would lack them", "error", err)
	}
}

// addBatch changes nothing when it is given a batch again.
func (f *Follower) addBatch(b *loggedBatch) error {
	batch, err := b.content()
	if err != nil {
		return err
	}
	f.signatures.accept(b.signed.GetSignature().GetKeyId(), Tenants, b.logged)
	if len(batch.Grants) > 0 && f.refused[sha256.Sum256(b.signed.GetBatch())] {
		return nil
	}
	if !f.options.NoAuthors {
		f.authors.add(batch)
	}
	for _, record := range batch.Records {
		if err := f.history.AddSignedRecord(record, batch.Signed); err != nil {
			return err
		}
	}
	for _, correction := range batch.Corrections {
		if err := f.history.AddCorrection(correction); err != nil {
			return err
		}
	}
	for _, g := range batch.Grants {
		// Every reader refuses the same grant, so the batch counts as taken.
		if err := f.history.AddGrant(g); err != nil {
			f.refused[sha256.Sum256(b.signed.GetBatch())] = true
			f.ignored.Add(1)
			f.options.Logger.Warn("ignoring a grant", "tenant", g.Tenant, "id", g.ID, "cause", err)
		}
	}
	for _, c := range batch.Controls {
		if err := f.history.AddControl(c); err != nil {
			return err
		}
	}
	if batch.Write != nil {
		f.writes.add(batch.Write)
	}
	return nil
}

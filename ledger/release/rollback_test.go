package release

import (
	"testing"
	"time"

	"quotaledger/test/storetest"
)

func TestARollbackBringsBackWhatWasInForceAndNotWhatWaited(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	schedule := func(n int, after time.Duration) {
		_, err := m.log.Publish(m.ctx, m.propose(Draft{Document: document(n), Effective: now().Add(after)}), now())
		m.must(err)
	}
	rollBack := func(want uint32, wantApproved bool) *Proposal {
		t.Helper()
		p, approved, err := m.log.ProposeRollback(m.ctx, 0, "oops", m.bob, now())
		m.must(err)
		if p.Restores != want || approved != wantApproved {
			t.Fatalf("it restores version %d, approved: %t; want %d, %t", p.Restores, approved, want, wantApproved)
		}
		return p
	}
	m.publish(document(1))
	schedule(2, time.Hour)
	m.publish(document(3))
	_, err := m.log.Publish(m.ctx, rollBack(1, true), now())
	m.must(err)

	// Version 6 will follow 5, so its pointer names a release that still waits.
	schedule(5, time.Hour)
	schedule(6, 2*time.Hour)
	rollBack(4, false)
	schedule(7, time.Minute)
	_, err = m.log.Publish(m.ctx, rollBack(4, true), now())
	m.must(err)
}

func TestARollbackBringsBackAReleaseThatStartedWhileTheLatestWasAProposal(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	m.publish(document(1))
	start := now().Add(time.Minute)
	_, err := m.log.Publish(m.ctx, m.propose(Draft{Document: document(2), Effective: start}), now())
	m.must(err)
	_, err = m.log.Publish(m.ctx, m.propose(Draft{Document: document(3)}), start.Add(time.Second))
	m.must(err)
	p, approved, err := m.log.ProposeRollback(m.ctx, 0, "oops", m.bob, start.Add(time.Minute))
	m.must(err)
	if p.Restores != 2 || approved {
		t.Errorf("it restores version %d, approved: %t; want 2, false", p.Restores, approved)
	}
}

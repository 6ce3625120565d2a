package release

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"quotaledger/policy"
	"quotaledger/test/storetest"
)

// withKeys returns another process's log, which trusts more keys than the team's.
func (m *team) withKeys(more ...TrustedKey) *Log {
	log, err := NewLog(m.log.kafka, slices.Concat(m.log.Trust(), more))
	m.must(err)
	return log
}

func TestWhatAKeySignedCountsOnceItIsTrusted(t *testing.T) {
	m, dir := newTeam(t, storetest.Kafka(t)), t.TempDir()
	shop, carol, first := NewKey(), NewKey(), m.log.Trust()
	theirs := m.withKeys(shop.Trusted("shop", Tenants), carol.Trusted("carol", Author))
	signUp := func(tenant string) {
		m.must(theirs.PublishTenants(m.ctx, "", shop, now(), policy.TenantRecord{Tenant: tenant, At: now(), Plan: "pro"}))
	}
	m.setTenant("acme", policy.Active)
	signUp("early")
	m.setTenant("zeta", policy.Active)
	p, err := Propose(m.publish(document(1)), Draft{Document: document(2), Reason: "a test"}, carol, now())
	m.must(err)
	_, err = p.Approve(theirs.Trust(), m.bob, now())
	m.must(err)
	_, err = theirs.Publish(m.ctx, p, now())
	m.must(err)
	found, err := m.log.UntrustedKeys(m.ctx)
	if want := []UntrustedKey{{carol.id(), Author, 1}, {shop.id(), Tenants, 1}}; err != nil || !slices.Equal(found, want) {
		t.Errorf("the untrusted keys are %v (%v), want %v", found, err, want)
	}

	// The follower under test starts from a snapshot, and so never reads the record that waits.
	earlier, _ := m.follow(dir)
	m.must(earlier.CatchUp(m.ctx))
	earlier.Close()
	t.Run("reloaded", func(t *testing.T) {
		m := *m
		m.TB = t
		f, history := m.follow(dir)
		m.run(f)
		await := func(want string) {
			t.Helper()
			m.eventually(want, func() bool {
				return fmt.Sprint(version(history), history.Tenants(), f.UntrustedKeys(), f.CatchUp(m.ctx) == nil) == want
			})
		}
		await("1 [acme zeta] 2 true")
		m.must(m.log.SetTrust(theirs.Trust()))
		await("2 [acme early zeta] 0 true")

		// A line that is deleted, or revoked as of the past, stops its key. What it signed cannot be taken back.
		m.must(m.log.SetTrust(first))
		await("2 [acme early zeta] 1 false")
		wantError(t, f.CatchUp(m.ctx), "restart the process")
		signUp("late")
		await("2 [acme early zeta] 2 false")
		revoked := slices.Clone(theirs.Trust())
		revoked[3].Revoked = now().Add(-time.Hour)
		m.must(m.log.SetTrust(revoked))
		await("2 [acme early zeta] 0 false")

		// A rotation voids nothing.
		revoked = slices.Clone(revoked)
		revoked[3].Revoked = now().Add(time.Hour)
		m.must(m.log.SetTrust(revoked))
		await("2 [acme early late zeta] 0 true")
		wantError(t, m.log.SetTrust(nil), "no key is trusted")
	})

	_, saved := m.follow(dir)
	if got := fmt.Sprint(version(saved), saved.Tenants()); got != "2 [acme early late zeta]" {
		t.Errorf("a start without Kafka has %s", got)
	}
	if _, err := os.Stat(filepath.Join(dir, "tenants"+lostSuffix)); err == nil {
		t.Error("records were taken for lost")
	}
}

func TestALateRecordThatALaterOneOverrulesAsksForARestart(t *testing.T) {
	m, shop, at := newTeam(t, storetest.Kafka(t)), NewKey(), now()
	theirs := m.withKeys(shop.Trusted("shop", Tenants))
	m.must(theirs.PublishTenants(m.ctx, "", shop, at, policy.TenantRecord{Tenant: "acme", At: at, Plan: "free"}))
	m.must(m.log.PublishTenants(m.ctx, "", m.signup, at, policy.TenantRecord{Tenant: "acme", At: at, Plan: "pro"}))
	f, _ := m.follow("")
	m.must(f.CatchUp(m.ctx))
	m.run(f)
	m.must(m.log.SetTrust(theirs.Trust()))
	m.eventually("the follower notices", func() bool { return f.Incomplete() != nil })
	wantError(t, f.CatchUp(m.ctx), `a record of tenant "acme" waited for its key`)
}

package release

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"quotaledger/ledger/kafka"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	"quotaledger/test/storetest"
)

// tenantRecord returns a record of the tenants topic that puts a tenant on the plan pro.
func (m *team) tenantRecord(format uint32, key Key, tenant string) []byte {
	batch, err := (&ledgerv1.TenantBatch{Records: []*ledgerv1.TenantRecord{{Tenant: tenant, AtUs: 1, Plan: "pro"}}}).MarshalVT()
	m.must(err)
	value, err := (&ledgerv1.SignedTenantBatch{Format: format, Batch: batch, Signature: key.sign(Tenants, batch)}).MarshalVT()
	m.must(err)
	return value
}

func (m *team) write(topic kafka.Topic, values ...[]byte) {
	m.Helper()
	m.must(m.log.kafka.Write(m.ctx, topic, "", values))
}

// inFormat returns the records of a publication, marked as being in a format.
func (m *team) inFormat(format uint32, publication *ledgerv1.Publication) [][]byte {
	records, err := split(publication)
	m.must(err)
	for _, record := range records {
		record[1] = byte(format)
	}
	return records
}

func TestOnlyATrustedKeyCanStopReadersWithANewerFormat(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	first := m.publish(document(1))
	next := m.propose(Draft{Document: document(2)}).publication(now())
	m.write(kafka.Tenants, []byte("\x08\x02"), m.tenantRecord(2, NewKey(), "acme"), m.tenantRecord(1, m.signup, "acme"))
	m.write(kafka.Releases, []byte("\x08\x02"))
	m.write(kafka.Releases, m.inFormat(2, &ledgerv1.Publication{Proposal: next.GetProposal()})...)
	m.write(kafka.Releases, m.inFormat(2, first.publication)...)
	f, history := m.follow("")
	m.must(f.CatchUp(m.ctx))
	if len(history.Tenants()) != 1 || f.ignored.Load() != 5 {
		t.Errorf("the follower has %d tenants, and ignored %d records", len(history.Tenants()), f.ignored.Load())
	}

	m.write(kafka.Tenants, m.tenantRecord(2, m.signup, "globex"))
	if err := f.CatchUp(m.ctx); !errors.Is(err, ErrNewerFormat) {
		t.Errorf("after signed tenant records in a later format: %v", err)
	}
	m.write(kafka.Releases, m.inFormat(2, next)...)
	var last error
	_, err := m.log.Walk(m.ctx, nil, func(i Ignored) { last = i.Cause })
	if m.must(err); !errors.Is(last, ErrNewerFormat) {
		t.Errorf("after a signed release in a later format: %v", last)
	}
}

func TestAMirrorsTransactionsChangeNothing(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	m.publish(document(1))
	config := m.log.kafka.Config()
	storetest.Transact(t, config, kafka.Releases, kgo.TryCommit, []byte("foreign"))
	storetest.Transact(t, config, kafka.Tenants, kgo.TryCommit, m.tenantRecord(1, m.signup, "acme"))
	storetest.Transact(t, config, kafka.Tenants, kgo.TryAbort, m.tenantRecord(1, m.signup, "globex"))
	f, history := m.follow("")
	m.must(f.CatchUp(m.ctx))
	if len(history.Tenants()) != 1 || f.ignored.Load() != 1 {
		t.Errorf("the follower has %d tenants, and ignored %d records", len(history.Tenants()), f.ignored.Load())
	}
	if r := m.publish(document(2)); r.Version != 2 {
		t.Errorf("published version %d", r.Version)
	}
}

func TestAFollowerGoesOnInNewTopics(t *testing.T) {
	m := newTeam(t, storetest.Kafka(t))
	first := m.publish(document(1))
	m.write(kafka.Tenants, m.tenantRecord(1, m.signup, "a"), m.tenantRecord(1, m.signup, "b"))
	f, history := m.follow("")
	m.run(f)
	m.must(f.CatchUp(m.ctx))
	storetest.RecreateTopic(t, m.log.kafka.Config(), kafka.Tenants)
	storetest.RecreateTopic(t, m.log.kafka.Config(), kafka.Releases)
	m.must(m.log.PublishTenants(m.ctx, "", m.signup, now(), policy.TenantRecord{Tenant: "c", At: 1, Plan: "pro"}))
	m.write(kafka.Releases, m.inFormat(1, first.publication)...)
	m.publish(document(2))
	m.must(f.CatchUp(m.ctx))
	if len(history.Tenants()) != 3 || version(history) != 2 {
		t.Errorf("the follower has %d tenants, and version %d", len(history.Tenants()), version(history))
	}
}

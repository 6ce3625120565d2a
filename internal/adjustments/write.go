package adjustments

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"quotaledger/internal/access"
	"quotaledger/internal/api/convert"
	"quotaledger/internal/inforce"
	"quotaledger/policy"
	ledgerv1 "quotaledger/schemas/quotaledger/ledger/v1"
	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// The kinds of write.
const (
	adjustment  = "adjustment"
	discount    = "discount"
	void        = "void"
	restatement = "restatement"
	// callCorrection is asked for as an adjustment is, and takes its id as a restatement does.
	callCorrection = "call correction"
)

// longestWrite leaves time for a restatement of every tenant. Each wait for a store has a shorter bound of its own.
const longestWrite = time.Hour

// write is a request of any kind whose fields have been read.
type write struct {
	// tenant is empty for a write to several tenants. id is empty only in a command on the stores.
	kind, tenant, id, reason string
	// digest covers all that the write says but its reason.
	digest string
	// request is what an approval reads again. Its times name their zone, and its subject has no private value.
	request proto.Message
	dryRun  bool
	// make checks the write, shows its amounts to the attempt's admit, and makes it if that returns true.
	// It must be safe to call again after any error.
	make func(context.Context, *attempt) (made, error)
}

// made is what came of a write.
type made struct {
	status, actor, description string
	notes                      []string
	outcome                    *quotaledgerv1.Outcome
	// adjustment is set for a write of that kind.
	adjustment *quotaledgerv1.Adjustment
	// enforce is nil for a write that changes no count.
	enforce *inforce.Write
}

// digestOf returns a write's digest. Stored records hold it, so what it is given for a request must never change.
func digestOf(kind string, fields ...any) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", kind)
	for _, field := range fields {
		if at, ok := field.(policy.Instant); ok {
			field = int64(at)
		}
		fmt.Fprintf(hash, " %#v", field)
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:16])
}

// checkNames checks the fields that every write has. An id is kept as it is spelled, as the first release kept it.
func (s *Service) checkNames(w write) error {
	if w.id != "" || !s.OnStores || w.kind != void && w.kind != restatement {
		if _, err := convert.Name("id", w.id); err != nil {
			return err
		}
	}
	return convert.Reason(w.reason)
}

// submit reads a request, once the history is up to date, and makes its write in the caller's name.
func (s *Service) submit(ctx context.Context, read func() (write, error)) (write, made, error) {
	if err := s.catchUp(ctx); err != nil {
		return write{}, made{}, err
	}
	w, err := read()
	if err = cmp.Or(s.checkNames(w), err); err != nil {
		return w, made{}, err
	}
	done, err := s.run(ctx, &attempt{service: s, write: w, actor: access.Actor(ctx)})
	return w, done, err
}

// run takes an attempt as far as it can go, and returns once enforcers obey it.
func (s *Service) run(ctx context.Context, a *attempt) (made, error) {
	leave, err := s.writing.enter(ctx, [2]string{a.tenant, a.id})
	if err != nil {
		return made{}, err
	}
	done, err := func() (made, error) {
		defer leave()
		// A caller that goes away stops the attempt only until it starts to write.
		working, cancel := context.WithTimeout(context.WithoutCancel(ctx), longestWrite)
		defer cancel()
		a.commit = context.AfterFunc(ctx, cancel)
		defer a.commit()
		return a.run(working)
	}()
	if err == nil && done.enforce != nil && done.status == recorded && !a.dryRun {
		done.outcome.Warnings = append(done.outcome.Warnings, s.InForce.Await(ctx, *done.enforce)...)
	}
	return done, err
}

// backdated names a void's or a restatement's tenants for the hook. With no tenant, it may change any.
func backdated(tenant string) *inforce.Write {
	if tenant == "" {
		return &inforce.Write{Backdated: true}
	}
	return &inforce.Write{Tenants: []string{tenant}, Backdated: true}
}

// actorOf returns the name under which a record's write is made.
func actorOf(record *ledgerv1.Write) string {
	if record.GetApprover() == "" || record.GetStatus() == rejected {
		return record.GetActor()
	}
	return record.GetActor() + ", approved by " + record.GetApprover()
}

func (s *Service) correct(ctx context.Context, read func() (write, error)) (*quotaledgerv1.Correction, error) {
	w, done, err := s.submit(ctx, read)
	if err != nil {
		return nil, err
	}
	return &quotaledgerv1.Correction{
		Id: w.id, Reason: cmp.Or(s.Follower.Write(w.tenant, w.id).GetReason(), w.reason), Tenant: w.tenant, Actor: done.actor, Status: done.status,
		Outcome: done.outcome, Description: done.description, Notes: done.notes,
	}, nil
}

// listed quotes the first few of some ids.
func listed(ids []string) string {
	const most = 5
	text := strings.Trim(fmt.Sprintf("%.256q", ids[:min(len(ids), most)]), "[]")
	if len(ids) > most {
		text += fmt.Sprintf(" and %d more", len(ids)-most)
	}
	return text
}

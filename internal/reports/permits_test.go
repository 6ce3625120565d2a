package reports

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestOneTenantsReadsKeepNoOtherWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewPermits(3, 2, 5*time.Second)
		results, finish := make(chan error, 100), make(chan struct{})
		read := func(tenant string) {
			giveBack, err := p.Acquire(context.Background(), tenant)
			if results <- err; err == nil {
				<-finish
				giveBack()
			}
		}
		expect := func(count int, wanted error) {
			t.Helper()
			synctest.Wait()
			if len(results) != count {
				t.Fatalf("%d reads have an answer, and not %d", len(results), count)
			}
			for range count {
				if err := <-results; !errors.Is(err, wanted) {
					t.Fatalf("got %v, and not %v", err, wanted)
				}
			}
		}
		for range maxPendingOfTenant {
			go read("greedy")
		}
		expect(2, nil)
		go read("greedy")
		expect(1, errTenantBusy)
		go read("acme")
		expect(1, nil)

		// With every permit taken, the next one that is free goes to the read that is not behind its own tenant's.
		go read("globex")
		expect(0, nil)
		finish <- struct{}{}
		expect(1, nil)
		if p.tenants["globex"].pending != 1 || p.tenants["greedy"].pending != maxPendingOfTenant-1 {
			t.Fatal("the first of the greedy tenant's reads should have finished")
		}
		time.Sleep(5 * time.Second)
		synctest.Wait()
		if len(results) != maxPendingOfTenant-2 {
			t.Errorf("%d reads gave up after the wait", len(results))
		}
		for len(results) > 0 {
			if err := <-results; status.Code(err) != codes.ResourceExhausted {
				t.Errorf("a read that waited too long got %v", err)
			}
		}
		close(finish)
		synctest.Wait()
		if p.pending != 0 || len(p.tenants) != 0 {
			t.Errorf("%d reads of %d tenants are still pending", p.pending, len(p.tenants))
		}
	})
}

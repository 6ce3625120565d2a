package embedded_test

import (
	"testing"

	"quotaledger/internal/embedded"
)

func TestAPortThatIsNotYetInUseIsNotChosenAgain(t *testing.T) {
	chosen := map[int]bool{}
	// Left to chance, so many would have about six repeats.
	for range 500 {
		port, err := embedded.FreePort(0)
		must(t, err)
		if chosen[port] {
			t.Fatalf("port %d was chosen twice", port)
		}
		chosen[port] = true
	}
}

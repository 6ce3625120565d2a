package console

import (
	"errors"
	"net/http"
	"net/url"
	"testing"
)

func TestAConfirmationNeedsTheInstantOfItsReview(t *testing.T) {
	for _, asOf := range []string{"", "soon", "0", "-9000000000000000000", "9000000000000000000"} {
		_, err := new(form).step(url.Values{"id": {"console-1"}, "step": {"confirm"}, "as_of": {asOf}})
		if refusal, ok := errors.AsType[*problem](err); !ok || refusal.Status != http.StatusBadRequest {
			t.Errorf("as_of=%s: got %v", asOf, err)
		}
	}
}

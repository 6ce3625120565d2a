package console

import (
	"cmp"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"quotaledger/internal/access"
)

// searchLabels are what the forms call the parameters that they set.
var searchLabels = map[string]string{"since": "Since", "until": "Before", "month": "Month"}

// badSearch is a fault in one field of a search. A page that defines the template "search" shows that again, so its
// loader must have filled in what was typed before it returns one.
type badSearch struct{ *problem }

func (b badSearch) Unwrap() error { return b.problem }

func badSearchField(parameter, format string, args ...any) error {
	advice := cmp.Or(searchLabels[parameter], "`"+parameter+"`") + ": " + fmt.Sprintf(format, args...)
	return badSearch{&problem{http.StatusBadRequest, "That cannot be looked up", advice}}
}

// failPage shows why a page could not be loaded, with its search form if the fault is in that.
func (c *console) failPage(w http.ResponseWriter, r *http.Request, name string, content any, err error) {
	if bad, ok := errors.AsType[badSearch](err); ok {
		var form strings.Builder
		if draw(&form, name, "search", c.zoneOf(access.CallerOf(r.Context())), content) == nil {
			c.render(w, r, bad.Status, "problem", problemPage{problem: bad.problem, Search: template.HTML(form.String())})
			return
		}
	}
	c.fail(w, r, err)
}

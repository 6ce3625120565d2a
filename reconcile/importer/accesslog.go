package importer

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"quotaledger/ledger/sheet"
)

// logHeaders are tried after a field's own in an access log. They are what nginx, Envoy, Caddy, Traefik, Kong
// and Amazon API Gateway call it. A name for the id, method or path may be added only to laterHeaders.
var logHeaders = [fieldCells][]string{
	timeCell:     {"StartUTC", "start_time", "started_at", "ts", "time_iso8601", "time_local", "requestTime", "requestTimeEpoch", "msec"},
	tenantCell:   {"ClientUsername", "remote_user", "consumer.username", "user_id"},
	idCell:       {"request_id", "resp_headers.X-Request-Id"},
	methodCell:   {"request.method", "RequestMethod"},
	pathCell:     {"request.uri", "RequestPath"},
	statusCell:   {"DownstreamStatus", "response_code", "response.status", "status_code"},
	decisionCell: {"resp_headers.Quotaledger-Decision-Id", "request_Quotaledger-Decision-Id", "response.headers.quotaledger-decision-id"},
	traceCell:    {"request_id", "resp_headers.X-Request-Id", "x-request-id", "req_id", "request.id"},
}

// laterHeaders are the names that the first release did not know, of the fields that a row's id comes from.
// They have cells of their own, so that a row can also be read as that release read it.
var laterHeaders = map[int]struct {
	cell  int
	names []string
}{
	idCell:     {laterIDCell, []string{"x-request-id", "req_id", "request.id"}},
	methodCell: {laterMethodCell, []string{"httpMethod"}},
	pathCell:   {laterPathCell, []string{"x-envoy-origin-path", "request", "uri", "resourcePath"}},
}

// withLaterHeaders returns a log's cells with what only those headers give, or nil if they give nothing.
func withLaterHeaders(cells []string) []string {
	method, path := cells[laterMethodCell], cells[laterPathCell]
	// A request line is like "GET /items HTTP/1.1".
	if words := strings.Fields(path); len(words) > 1 && !strings.HasPrefix(path, "/") {
		method, path = cmp.Or(method, words[0]), words[1]
	}
	filled := slices.Clone(cells)
	filled[idCell], filled[methodCell], filled[pathCell] = cmp.Or(cells[idCell], cells[laterIDCell]), cmp.Or(cells[methodCell], method), cmp.Or(cells[pathCell], path)
	if slices.Equal(filled, cells) {
		return nil
	}
	return filled
}

// refusals are the statuses with which a gateway turns a call away before its backend sees it.
var refusals = []int64{
	http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests,
	http.StatusBadGateway, http.StatusServiceUnavailable,
}

// unbilledCall returns nil for a call that the gateway served without an answer from an enforcer, and for one whose
// line states usage that an enforcer may have charged only in part.
func (j *job) unbilledCall(r sheet.Row) error {
	cells := r.Cells
	// Gateways write a dash for a value that they lack.
	for i, cell := range cells {
		if cell == "-" {
			cells[i] = ""
		}
	}
	stated := cells[usageCell] != ""
	if cells[decisionCell] != "" {
		j.hasDecision = true
		if status, err := j.status(cells); stated && err == nil && status < http.StatusInternalServerError {
			return nil
		}
		return errKnown
	}
	if cells[tenantCell] == "" {
		return errSkipped
	}
	j.hasTenant = true
	if cells[statusCell] == "" {
		j.unanswered.add(r.Line)
		return errSkipped
	}
	switch status, err := j.status(cells); {
	case err != nil:
		return err
	case stated && status >= http.StatusInternalServerError:
		return errSkipped
	case stated && cells[upstreamCell] != "":
		// The status is the upstream's, and not a refusal by the gateway.
	case slices.Contains(refusals, status):
		return errSkipped
	}
	return nil
}

func (j *job) status(cells []string) (int64, error) {
	status, err := sheet.Point.Int(j.number(cells[statusCell]))
	if err != nil {
		return 0, fmt.Errorf("status: %q is not an HTTP status", cells[statusCell])
	}
	return status, nil
}

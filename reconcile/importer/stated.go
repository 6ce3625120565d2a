package importer

import (
	"bufio"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quotaledger/internal/tables"
	"quotaledger/internal/usagerow"
	"quotaledger/ledger/sheet"
	"quotaledger/policy"
)

// A line that states its usage, as those of deploy/envoy/ext-proc.yaml do, is billed as the door for
// Envoy's external processing bills a call.

// statedHeaders are the keys of such a line.
var statedHeaders = map[int]string{
	usageCell: "quotaledger.usage", estimateCell: "quotaledger.estimate", upstreamCell: "quotaledger.upstream",
}

// maxEstimatedCalls bounds the calls that are held in memory.
const maxEstimatedCalls = 1_000_000

// statedMeter starts an item of a list such as "tokens=7, bytes=100". A value comes from the upstream, and may hold commas.
var statedMeter = regexp.MustCompile(`(?:^|[,\s])\s*([^,\s=]+)=`)

// heldLines keeps such lines on disk until the whole log has been read. Only then is it known how far the
// ledger must be complete to tell a call that was never settled from one whose settlement is on its way.
type heldLines struct {
	file             *os.File
	writer           *bufio.Writer
	encoder          *gob.Encoder
	count            int
	earliest, latest policy.Instant
	tenants          map[string]bool
}

func (h *heldLines) close() {
	if h != nil {
		_ = h.file.Close()
	}
}

// hold returns errHeld once it has the line.
func (j *job) hold(line sheet.Row) error {
	at, err := j.instant(line.Cells[timeCell])
	if err != nil {
		return fmt.Errorf("time: %w", err)
	}
	if j.held == nil {
		file, err := scratchFile()
		if err != nil {
			return err
		}
		writer := bufio.NewWriter(file)
		j.held = &heldLines{file: file, writer: writer, encoder: gob.NewEncoder(writer), earliest: at, tenants: map[string]bool{}}
	}
	h := j.held
	h.count, h.earliest, h.latest = h.count+1, min(h.earliest, at), max(h.latest, at)
	h.tenants[policy.Normalize(line.Cells[tenantCell])] = true
	if err := h.encoder.Encode(line); err != nil {
		return err
	}
	return errHeld
}

// readHeld makes the entries of the lines that were held.
func (j *job) readHeld(ctx context.Context, to *spool) error {
	if j.held == nil {
		return nil
	}
	estimated, err := j.estimatedCalls(ctx)
	if err != nil {
		return err
	}
	if err := rewind(j.held.file, j.held.writer); err != nil {
		return err
	}
	decoder := gob.NewDecoder(j.held.file)
	for range j.held.count {
		var line sheet.Row
		if err := errors.Join(ctx.Err(), decoder.Decode(&line)); err != nil {
			return err
		}
		switch r, err := j.statedCall(line, estimated); {
		case errors.Is(err, errSkipped):
			j.result.Skipped++
		case errors.Is(err, errKnown):
			j.result.Known++
		case err != nil:
			return fmt.Errorf("nothing was imported:\n%w", j.table.At(line.Line, err))
		default:
			j.mostStated = max(j.mostStated, len(r.Amounts()))
			if err := to.add(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// callName has a decision id, or else a trace id.
type callName struct{ tenant, decisionID, traceID string }

// estimatedCalls returns the calls in the span of the held lines that stand charged at an estimate, under both of their names.
func (j *job) estimatedCalls(ctx context.Context) (map[callName]*tables.EstimatedCall, error) {
	// A line has the time of its call's start. All that is known of the end is that it has passed.
	if err := j.awaitLedger(ctx, policy.InstantOf(j.Now())); err != nil {
		return nil, err
	}
	calls, count := map[callName]*tables.EstimatedCall{}, 0
	for tenants := range slices.Chunk(slices.Sorted(maps.Keys(j.held.tenants)), tables.MaxLookup) {
		err := tables.Of(j.Ledger).EstimatedCalls(ctx, j.held.earliest.Add(-callSlack), j.held.latest.Add(callSlack), tenants, func(c tables.EstimatedCall) error {
			if count++; count > maxEstimatedCalls {
				return fmt.Errorf("more than %d calls in the log's span stand at an estimate; import it in parts", maxEstimatedCalls)
			}
			if calls[callName{tenant: c.Tenant, decisionID: c.DecisionID}] = &c; c.TraceID != "" {
				calls[callName{tenant: c.Tenant, traceID: c.TraceID}] = &c
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return calls, nil
}

// statedCall makes the entry of a call that no enforcer saw, or of what a call used past its estimate.
func (j *job) statedCall(line sheet.Row, estimated map[callName]*tables.EstimatedCall) (usagerow.Row, error) {
	cells := line.Cells
	name := callName{tenant: policy.Normalize(cells[tenantCell]), decisionID: cells[decisionCell]}
	if name.decisionID == "" {
		name.traceID = cells[traceCell]
	}
	call := estimated[name]
	if call == nil && name.decisionID != "" {
		return usagerow.Row{}, errKnown
	}
	usage, err := j.statedUsage(line)
	if err != nil {
		return usagerow.Row{}, err
	}
	if call != nil {
		j.matched[name.tenant] = true
		maps.DeleteFunc(usage, func(meter string, units int64) bool { return units <= call.Charged[meter] })
		if len(usage) == 0 {
			return usagerow.Row{}, errKnown
		}
		// The call itself is charged already.
		rest := map[string]int64{policy.Requests: 0}
		for meter, units := range usage {
			rest[meter] = units - call.Charged[meter]
		}
		// With its trace id, the row would be taken for the decision that it adds to.
		usage, cells[idCell], cells[traceCell] = rest, call.DecisionID, ""
	}
	j.stated = usage
	return j.chargedWithLaterHeaders(line)
}

// statedUsage follows the door: a meter that the response does not report is charged its estimate, or nothing after a 4xx.
func (j *job) statedUsage(line sheet.Row) (map[string]int64, error) {
	status, err := j.status(line.Cells)
	if err != nil {
		return nil, err
	}
	usage, err := j.usage(line.Cells)
	if err != nil {
		return nil, err
	}
	estimate, _, ok := statedAmounts(line.Cells[estimateCell])
	if !ok {
		return nil, fmt.Errorf("%s: is %q; write a list of METER=UNITS", statedHeaders[estimateCell], line.Cells[estimateCell])
	}
	reported, meters, ok := statedAmounts(line.Cells[usageCell])
	if len(meters) == 0 {
		return nil, fmt.Errorf("%s: is %q; write a list of METER=UNITS", statedHeaders[usageCell], line.Cells[usageCell])
	} else if !ok {
		j.miscounted.add(line.Line)
	}
	maps.Copy(usage, estimate)
	if status >= http.StatusBadRequest {
		for _, meter := range meters {
			usage[meter] = 0
		}
	}
	maps.Copy(usage, reported)
	return usage, nil
}

// statedAmounts returns the last good value of each meter in a list, and every meter that it names.
// ok says that each value is a count or is absent.
func statedAmounts(list string) (amounts map[string]int64, meters []string, ok bool) {
	values := statedMeter.Split(list, -1)
	amounts, ok = map[string]int64{}, values[0] == ""
	for i, item := range statedMeter.FindAllStringSubmatch(list, -1) {
		meter, text := policy.Normalize(item[1]), strings.TrimSpace(values[i+1])
		meters = append(meters, meter)
		if units, err := strconv.ParseInt(text, 10, 64); err == nil && units >= 0 && units <= policy.MaxAmount {
			amounts[meter] = units
		} else if text != "" && text != "-" {
			ok = false
		}
	}
	return amounts, meters, ok
}

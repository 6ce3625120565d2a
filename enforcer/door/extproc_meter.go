package door

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/metadata"

	"quotaledger/enforcer"
	"quotaledger/policy"
)

// The keys of gRPC metadata with which Envoy's config says how a call is metered.
const (
	usageKey    = "Quotaledger-Usage"
	estimateKey = "Quotaledger-Estimate"
)

// gatewayConfig returns the stream's gRPC metadata. Only Envoy's config writes that, so a client's
// own headers can name no tenant, whatever they are called.
func gatewayConfig(ctx context.Context) http.Header {
	config := http.Header{}
	pairs, _ := metadata.FromIncomingContext(ctx)
	for key, values := range pairs {
		if strings.HasPrefix(key, "quotaledger-") {
			config[http.CanonicalHeaderKey(key)] = values
		}
	}
	return config
}

// usageMeter finds a call's usage in its response.
type usageMeter interface {
	// begin comes before feed, and reports whether feed may change the body.
	begin(status int, header *corev3.HeaderMap) (rewrites bool)
	// feed returns what the client gets in place of the chunk.
	feed(chunk []byte, last bool) []byte
	trailers(*corev3.HeaderMap)
	// outcome ends the metering, at any point of the response or before it. A second call returns the same.
	outcome() enforcer.Outcome
}

// plainMeter meters any API, from its response's headers and the size of its body.
type plainMeter struct {
	// estimate has every meter that is reserved.
	estimate map[string]int64
	// byHeader names the header that reports each meter.
	byHeader map[string]string
	// byBytes are the meters that count the body.
	byBytes []string

	// status is 0 until the response begins.
	status int
	// reported has the meters whose header has come.
	reported map[string]int64
	sent     int64
	// whole says that the body has ended. Otherwise the client may not have had all that was sent.
	whole bool
}

// newPlainMeter reads lists such as "tokens=header:x-tokens, egress=bytes" and "tokens=400".
func newPlainMeter(usage, estimate string) (*plainMeter, error) {
	m := &plainMeter{estimate: map[string]int64{}, byHeader: map[string]string{}, reported: map[string]int64{}}
	for _, item := range listItems(usage) {
		meter, source, _ := strings.Cut(item, "=")
		header, inHeader := strings.CutPrefix(source, "header:")
		_, repeated := m.estimate[meter]
		switch {
		case repeated:
			return nil, invalid(usageKey, fmt.Sprintf("names the meter %q twice", meter))
		case meter != "" && source == "bytes":
			m.byBytes = append(m.byBytes, meter)
		case meter != "" && inHeader && header != "":
			m.byHeader[meter] = strings.ToLower(header)
		default:
			return nil, invalid(usageKey, fmt.Sprintf("has %q; write llm, or a list of METER=header:NAME and METER=bytes", item))
		}
		m.estimate[meter] = 0
	}
	// Unless an estimate says otherwise, a call reserves its endpoint's cost in requests.
	delete(m.estimate, policy.Requests)
	for _, item := range listItems(estimate) {
		meter, text, _ := strings.Cut(item, "=")
		units, ok := parseUnits(text)
		if !ok || meter == "" {
			return nil, invalid(estimateKey, fmt.Sprintf("has %q; write a list of METER=UNITS", item))
		}
		m.estimate[meter] = units
	}
	return m, nil
}

func listItems(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

func parseUnits(text string) (int64, bool) {
	units, err := strconv.ParseInt(text, 10, 64)
	return units, err == nil && units >= 0 && units <= policy.MaxAmount
}

func (m *plainMeter) begin(status int, header *corev3.HeaderMap) bool {
	m.status = status
	m.trailers(header)
	return false
}

func (m *plainMeter) feed(chunk []byte, last bool) []byte {
	m.sent, m.whole = m.sent+int64(len(chunk)), last
	return chunk
}

func (m *plainMeter) trailers(header *corev3.HeaderMap) {
	for meter, name := range m.byHeader {
		if units, ok := parseUnits(headerValue(header, name)); ok {
			m.reported[meter] = units
		}
	}
}

func (m *plainMeter) outcome() enforcer.Outcome {
	if m.status >= http.StatusInternalServerError {
		return enforcer.Outcome{Failed: true}
	}
	o := enforcer.Outcome{Usage: map[string]int64{}}
	for _, meter := range m.byBytes {
		o.Usage[meter], o.Estimated = m.sent, !m.whole
	}
	for meter := range m.byHeader {
		// An API that turns a call down and reports no usage has used none.
		if units, ok := m.reported[meter]; ok || m.status >= http.StatusBadRequest {
			o.Usage[meter] = units
		} else {
			o.Estimated = true
		}
	}
	return o
}

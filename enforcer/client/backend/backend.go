// Package backend is the client of the backend API: tenants, events, adjustments, controls, reports and tokens.
// It needs only a connection to a server with the role api, and links no store library.
package backend

import (
	"context"
	"net/http"
	"time"

	"github.com/cenkalti/backoff/v5"
	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

const (
	maxBatchEvents = 1000
	// maxBatchBytes is the most in one message, less room for the tag and the length of each event.
	maxBatchBytes = 1<<20 - 4*maxBatchEvents
	sendAttempts  = 6
	// sendWait is longer than the server waits for Kafka.
	sendWait = 30 * time.Second
)

// Client has a client for each service. It is safe for concurrent use.
type Client struct {
	Tenants     quotaledgerv1.TenantsClient
	Events      quotaledgerv1.EventsClient
	Adjustments quotaledgerv1.AdjustmentsClient
	Controls    quotaledgerv1.ControlsClient
	Reports     quotaledgerv1.ReportsClient
	Tokens      quotaledgerv1.TokensClient
}

// New returns the calls on conn, which stays the caller's to close.
func New(conn grpc.ClientConnInterface) *Client {
	return &Client{
		Tenants: quotaledgerv1.NewTenantsClient(conn), Events: quotaledgerv1.NewEventsClient(conn),
		Adjustments: quotaledgerv1.NewAdjustmentsClient(conn), Controls: quotaledgerv1.NewControlsClient(conn),
		Reports: quotaledgerv1.NewReportsClient(conn), Tokens: quotaledgerv1.NewTokensClient(conn),
	}
}

// SendEvents sends any number of events in batches, and tries a batch again while the server is unavailable, six times in all.
// It returns a result for each event, in order; a rejected event is a result, and not an error. After an error the results
// are those of the batches before it. An id counts once, so all of the events may then be sent again.
func (c *Client) SendEvents(ctx context.Context, events []*quotaledgerv1.Event) (results []*quotaledgerv1.EventResult, _ error) {
	for len(events) > 0 {
		batch := firstBatch(events)
		response, err := backoff.Retry(ctx, func() (*quotaledgerv1.SendEventsResponse, error) {
			bounded, cancel := context.WithTimeout(ctx, sendWait)
			defer cancel()
			response, err := c.Events.Send(bounded, &quotaledgerv1.SendEventsRequest{Events: batch})
			if code := status.Code(err); err != nil && code != codes.Unavailable && code != codes.DeadlineExceeded {
				return nil, backoff.Permanent(err)
			}
			return response, err
		}, backoff.WithMaxTries(sendAttempts))
		if err != nil {
			return results, err
		}
		results, events = append(results, response.GetResults()...), events[len(batch):]
	}
	return results, nil
}

// firstBatch returns as many events as fit in one call, and at least one.
func firstBatch(events []*quotaledgerv1.Event) []*quotaledgerv1.Event {
	size := 0
	for i, event := range events {
		if size += proto.Size(event); i == maxBatchEvents || i > 0 && size > maxBatchBytes {
			return events[:i]
		}
	}
	return events
}

// VerifyWebhook returns nil if a webhook was signed with the sink's secret within the last five minutes. body must be
// the request's bytes as they came.
func VerifyWebhook(secret string, header http.Header, body []byte) error {
	verifier, err := webhooks.NewWebhook(secret)
	if err != nil {
		return err
	}
	return verifier.Verify(body, header)
}

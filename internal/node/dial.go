package node

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"quotaledger/enforcer/client"
	"quotaledger/internal/config"
)

// Dial returns a connection to the node that the config names, on which each call may take up to wait, or any time if that is 0.
func Dial(c config.Config, wait time.Duration) (*grpc.ClientConn, error) {
	secure, err := c.GRPCTLS.Client()
	if err != nil {
		return nil, fmt.Errorf("grpc_tls: %w", err)
	}
	transport := insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
	}
	bound := func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		return invoke(ctx, method, request, reply, conn, options...)
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if wait > 0 {
		options = append(options, grpc.WithUnaryInterceptor(bound))
	}
	if c.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(client.Token(c.Token)))
	}
	return grpc.NewClient(c.GRPC, options...)
}

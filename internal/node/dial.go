package node

import (
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"quotaledger/enforcer/client"
	"quotaledger/internal/config"
)

// Dial returns a connection to the enforcer at c.GRPC, with the config's token and TLS.
func Dial(c config.Config) (*grpc.ClientConn, error) {
	secure, err := c.GRPCTLS.Client()
	if err != nil {
		return nil, fmt.Errorf("grpc_tls: %w", err)
	}
	transport := insecure.NewCredentials()
	if secure != nil {
		transport = credentials.NewTLS(secure)
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport)}
	if c.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(client.Token(c.Token)))
	}
	return grpc.NewClient(c.GRPC, options...)
}

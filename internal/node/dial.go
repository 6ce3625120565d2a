package node

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"quotaledger/enforcer/client"
	"quotaledger/internal/config"
)

// maxAnswerBytes leaves room for the effects of a restatement of every tenant.
const maxAnswerBytes = 256 << 20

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
		err := invoke(ctx, method, request, reply, conn, options...)
		if failure := status.Convert(err); failure.Code() == codes.Unavailable {
			if hint := tlsHint(c, failure.Message()); hint != "" {
				return status.Error(codes.Unavailable, failure.Message()+"; "+hint)
			}
		}
		return err
	}
	options := []grpc.DialOption{grpc.WithTransportCredentials(transport), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxAnswerBytes))}
	if wait > 0 {
		options = append(options, grpc.WithUnaryInterceptor(bound))
	}
	if c.Token != "" {
		options = append(options, grpc.WithPerRPCCredentials(client.Token(c.Token)))
	}
	return grpc.NewClient(c.GRPC, options...)
}

// tlsHint says how TLS may be why a connection failed. A server with TLS only hangs up on a client without.
func tlsHint(c config.Config, failure string) string {
	switch plain := c.GRPCTLS == (config.TLS{}); {
	case plain && c.Access.TLS.Cert != "":
		return "the config has tls for servers, so commands need grpc_tls"
	case plain && strings.Contains(failure, "server preface"):
		return "if the server has TLS, set grpc_tls"
	case !plain && strings.Contains(failure, "handshake"):
		return "check grpc_tls, its ca and its server_name"
	}
	return ""
}

package main

import (
	"context"
	"net"
	"runtime/debug"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"

	"quotaledger/enforcer/door"
)

// empty allows everything, which is the least that a grpc-go server can cost.
type empty struct{}

func (empty) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, nil
}

func serveEmpty(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	debug.SetGCPercent(400)
	server := grpc.NewServer(door.ServerOptions()...)
	rlsv3.RegisterRateLimitServiceServer(server, empty{})
	return server.Serve(listener)
}

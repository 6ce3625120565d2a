package door

import (
	"context"
	"fmt"
	"path"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// maxOpenCalls bounds the calls of one connection, and the checks of one shared stream. Envoy's own default is 1,024.
const maxOpenCalls = 4096

// ServerOptions are the options of a gRPC server that carries the doors.
func ServerOptions() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.ForceServerCodecV2(codec{}),
		grpc.InTapHandle(stampArrival),
		grpc.MaxRecvMsgSize(maxMessage),
		grpc.MaxHeaderListSize(64 << 10),
		grpc.MaxConcurrentStreams(maxOpenCalls),
		// A worker keeps its grown stack, which a goroutine per call would grow again each time. A
		// check that waits for Redis or the journal holds its worker, so there are many.
		grpc.NumStreamWorkers(128),
		// Fixed windows spare the pings with which gRPC would estimate them.
		grpc.StaticStreamWindowSize(maxMessage),
		grpc.StaticConnWindowSize(4 * maxMessage),
		// The default hangs up on a gateway that pings more often than every five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
}

// encoded is a message that is already in wire format.
type encoded []byte

// undecoded is a request that is still in wire format.
type undecoded string

// unary describes a method to the gRPC server.
func unary[Request, Response any](requests *requestReader, fullName string, rpc func(context.Context, *Request) (Response, error)) grpc.MethodDesc {
	info := &grpc.UnaryServerInfo{FullMethod: fullName}
	serve := func(ctx context.Context, request any) (any, error) { return rpc(ctx, request.(*Request)) }
	return grpc.MethodDesc{
		MethodName: path.Base(fullName),
		Handler: func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			request := new(Request)
			ctx, err := requests.read(ctx, decode, request)
			if err != nil {
				return nil, err
			}
			if intercept == nil {
				return serve(ctx, request)
			}
			return intercept(ctx, request, info, serve)
		},
	}
}

// codec is gRPC's protobuf codec, but with generated code in place of reflection where a message has it.
type codec struct{}

func (codec) Name() string { return "proto" }

func (codec) Marshal(v any) (mem.BufferSlice, error) {
	var data []byte
	var err error
	switch m := v.(type) {
	case encoded:
		data = m
	case interface{ MarshalVT() ([]byte, error) }:
		data, err = m.MarshalVT()
	case proto.Message:
		data, err = proto.Marshal(m)
	default:
		err = fmt.Errorf("%T is not a protobuf message", v)
	}
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, v any) error {
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	switch m := v.(type) {
	case *undecoded:
		*m = undecoded(buffer.ReadOnlyData())
		return nil
	case interface{ UnmarshalVT([]byte) error }:
		return m.UnmarshalVT(buffer.ReadOnlyData())
	case proto.Message:
		return proto.Unmarshal(buffer.ReadOnlyData(), m)
	}
	return fmt.Errorf("%T is not a protobuf message", v)
}

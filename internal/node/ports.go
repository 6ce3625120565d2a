package node

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"google.golang.org/grpc"

	"quotaledger/enforcer/door"
	"quotaledger/internal/access"
)

// callsWait bounds the drain, because streams never end by themselves.
const callsWait = 3 * time.Second

// ports are a node's two servers.
type ports struct {
	guard                      *access.Guard
	grpcListener, httpListener net.Listener
	grpc                       *grpc.Server
	mux                        *access.Mux
	http                       *http.Server
	// awaitLongCalls, if set, waits a bounded time for the calls that may need more than callsWait.
	awaitLongCalls func(context.Context)
}

func listen(o Options) (*ports, error) {
	guard, err := access.New(o.Config.Access, o.Logger)
	if err == nil {
		err = guard.Reload(o.Config.Access, o.Config.Keys.Trusted)
	}
	if err != nil {
		return nil, err
	}
	open := func(flag, address string, anyPort bool) (net.Listener, error) {
		listener, err := guard.Listen(address)
		if host, _, _ := net.SplitHostPort(address); anyPort && errors.Is(err, syscall.EADDRINUSE) {
			listener, err = guard.Listen(net.JoinHostPort(host, "0"))
		}
		if err != nil {
			return nil, fmt.Errorf("--%s %s: %w", flag, address, err)
		}
		return listener, nil
	}
	p := &ports{guard: guard, mux: guard.NewMux()}
	if p.grpcListener, err = open("grpc", o.Config.GRPC, o.AnyGRPCPort); err != nil {
		return nil, err
	}
	if p.httpListener, err = open("http", o.Config.HTTP, o.AnyHTTPPort); err != nil {
		return nil, errors.Join(err, p.grpcListener.Close())
	}
	if secure := guard.TLS(); secure != nil {
		p.httpListener = tls.NewListener(p.httpListener, secure)
	}
	p.grpc = grpc.NewServer(append(door.ServerOptions(), guard.ServerOptions()...)...)
	p.http = &http.Server{
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(o.Logger.Handler(), slog.LevelDebug),
	}
	return p, nil
}

func (p *ports) addresses() Addresses {
	return Addresses{GRPC: p.grpcListener.Addr().String(), HTTP: p.httpListener.Addr().String()}
}

// finishRoutes is called once every route and service is added. It fails if one has no access rule.
func (p *ports) finishRoutes() (err error) {
	p.http.Handler, err = p.mux.Handler()
	return errors.Join(err, p.guard.Covers(p.grpc))
}

func (p *ports) serveGRPC() error {
	if err := p.grpc.Serve(p.grpcListener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

func (p *ports) serveHTTP() error {
	if err := p.http.Serve(p.httpListener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// drain takes no new calls, and lets those in progress finish.
func (p *ports) drain(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	brief, cancel := context.WithTimeout(ctx, callsWait)
	defer cancel()
	var servers sync.WaitGroup
	// Even when close cuts it short, GracefulStop waits for the handlers, which settle the calls that were cut.
	servers.Go(p.grpc.GracefulStop)
	servers.Go(func() { _ = p.http.Shutdown(brief) })
	if p.awaitLongCalls != nil {
		p.awaitLongCalls(ctx)
	}
	context.AfterFunc(brief, p.close)
	servers.Wait()
}

func (p *ports) close() {
	p.grpc.Stop()
	_ = errors.Join(p.http.Close(), p.grpcListener.Close(), p.httpListener.Close())
}

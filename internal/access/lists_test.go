package access

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
)

func TestAReloadEndsARemovedCallersSessionsAndStreams(t *testing.T) {
	config, tokens := everyRole(t)
	g := newGuard(t, Config{})
	server := grpc.NewServer(g.ServerOptions()...)
	reflection.Register(server)
	listener, err := g.Listen("127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	openStream := func(role string) func(codes.Code) {
		stream, err := reflectionv1.NewServerReflectionClient(conn).ServerReflectionInfo(metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+tokens[role]))
		must(t, err)
		expect := func(want codes.Code) {
			t.Helper()
			must(t, stream.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}}))
			if _, err := stream.Recv(); status.Code(err) != want {
				t.Errorf("the stream of %s: %v, want %s", role, err, want)
			}
		}
		expect(codes.OK)
		return expect
	}

	stranger := openStream("nobody")
	must(t, g.Reload(config, nil))
	stranger(codes.Unauthenticated)
	viewer, gateway := openStream("viewer"), openStream("gateway")
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/console/", nil)
	must(t, g.SignIn(w, r, tokens["viewer"]))
	r.AddCookie(w.Result().Cookies()[0])

	for name, bad := range map[string]Config{
		"empty": {}, "open": {Auth: "none"}, "cut in a digest": {Callers: []Caller{config.Callers[0], {Name: "x", Role: Viewer, TokenSHA256: "ab"}}},
	} {
		if g.Reload(bad, nil) == nil || g.open() || !g.HasSession(r) {
			t.Errorf("a config that is %s changed who is admitted", name)
		}
	}
	viewer(codes.OK)
	must(t, g.Reload(Config{Callers: slices.DeleteFunc(slices.Clone(config.Callers), func(c Caller) bool { return c.Role == Viewer })}, nil))
	viewer(codes.Unauthenticated)
	gateway(codes.OK)
	if g.HasSession(r) {
		t.Error("the removed caller still has a session")
	}
}

func TestNoSignOutIsForgottenForLackOfRoom(t *testing.T) {
	s, now := &newGuard(t, Config{}).signOuts, time.Now()
	nth := func(i int) SignOut {
		return SignOut{strconv.Itoa(i), now.Add(time.Hour + time.Duration(i)*time.Millisecond)}
	}
	for i := range maxSignOuts + 1 {
		s.add(nth(i))
	}
	if len(s.ended) > maxSignOuts || !s.has(nth(0)) || !s.has(nth(maxSignOuts)) || s.has(SignOut{"new", now.Add(SessionLife)}) {
		t.Errorf("%d are held, and all have ended up to %s", len(s.ended), s.allUntil)
	}
}

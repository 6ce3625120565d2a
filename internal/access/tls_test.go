package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

// issue makes a certificate for 127.0.0.1 and name; with no authority, it makes an authority.
func issue(t *testing.T, authority *tls.Certificate, name string) *tls.Certificate {
	t.Helper()
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: authority == nil, BasicConstraintsValid: true,
	}
	if uri, _ := url.Parse(name); strings.Contains(name, "://") {
		template.Subject.CommonName, template.URIs = "workload", []*url.URL{uri}
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, public, authority.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func writeCert(t *testing.T, path string, c *tls.Certificate) {
	t.Helper()
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]}), 0o600))
}

func writeKey(t *testing.T, path string, c *tls.Certificate) {
	t.Helper()
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	must(t, err)
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), 0o600))
}

func serverFiles(t *testing.T, authority *tls.Certificate) TLS {
	t.Helper()
	dir, server := t.TempDir(), issue(t, authority, "first")
	files := TLS{Cert: filepath.Join(dir, "cert.pem"), Key: filepath.Join(dir, "key.pem"), ClientCA: filepath.Join(dir, "ca.pem")}
	writeCert(t, files.Cert, server)
	writeKey(t, files.Key, server)
	writeCert(t, files.ClientCA, authority)
	return files
}

func TestAClientCertificateGivesItsRoleOnBothPorts(t *testing.T) {
	authority := issue(t, nil, "authority")
	g := newGuard(t, Config{TLS: serverFiles(t, authority), Callers: []Caller{
		{Name: "edge", Role: Gateway, Certificate: "spiffe://mesh.example/edge"},
		{Name: "grafana", Role: Viewer, Certificate: "grafana"},
	}})
	s := newSite(t, g)
	web := httptest.NewUnstartedServer(s.handler)
	web.TLS, web.Config.ErrorLog = g.TLS(), slog.NewLogLogger(quiet.Handler(), slog.LevelError)
	web.StartTLS()
	defer web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)

	const handshakeFails = 0
	for _, c := range []struct {
		name        string
		certificate *tls.Certificate
		http        int
		rpc         codes.Code
	}{
		{"a gateway", issue(t, authority, "spiffe://mesh.example/edge"), http.StatusNoContent, codes.Aborted},
		{"a viewer", issue(t, authority, "grafana"), http.StatusForbidden, codes.PermissionDenied},
		{"an unlisted name", issue(t, authority, "stranger"), http.StatusUnauthorized, codes.Unauthenticated},
		{"no certificate", &tls.Certificate{}, http.StatusUnauthorized, codes.Unauthenticated},
		{"another authority", issue(t, issue(t, nil, "authority"), "spiffe://mesh.example/edge"), handshakeFails, codes.Unavailable},
	} {
		config := &tls.Config{RootCAs: roots, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate, nil }}
		got := handshakeFails
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		if response, err := client.Post(web.URL+"/v1/check", "application/json", nil); err == nil {
			got = response.StatusCode
			response.Body.Close()
		}
		conn, err := grpc.NewClient(s.address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
		must(t, err)
		_, err = quotaledgerv1.NewEnforcerClient(conn).Check(t.Context(), &quotaledgerv1.CheckRequest{})
		conn.Close()
		if got != c.http || status.Code(err) != c.rpc {
			t.Errorf("%s: HTTP %d and %v, want %d and %v", c.name, got, err, c.http, c.rpc)
		}
	}
}

func TestARenewedCertificateIsServedOnceItIsWhole(t *testing.T) {
	authority := issue(t, nil, "authority")
	files := serverFiles(t, authority)
	c, err := newCertificates(files, quiet)
	must(t, err)
	now := time.Now()
	expect := func(name string) {
		t.Helper()
		now = now.Add(rereadAfter)
		if got := c.at(now).Certificates[0].Leaf.Subject.CommonName; got != name {
			t.Errorf("serving %q, want %q", got, name)
		}
	}
	renewed := issue(t, authority, "second")
	writeCert(t, files.Cert, renewed)
	expect("first")
	writeKey(t, files.Key, renewed)
	expect("second")
	must(t, os.Remove(files.Cert))
	expect("second")
}

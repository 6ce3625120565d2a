package access

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"
)

// TLS names the PEM files that secure both ports. They are read again when they change.
type TLS struct {
	Cert string `yaml:"cert,omitempty" env:"CERT"`
	Key  string `yaml:"key,omitempty" env:"KEY"`
	// ClientCA holds the authorities that sign the certificates of callers.
	ClientCA string `yaml:"client_ca,omitempty" env:"CLIENT_CA"`
}

// TLS returns a server's settings, or nil without TLS.
func (g *Guard) TLS() *tls.Config {
	if g.certificates == nil {
		return nil
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return g.certificates.at(time.Now()), nil
	}}
}

// rereadAfter bounds how often handshakes read the files.
const rereadAfter = time.Second

// certificates are the last good content of the files.
type certificates struct {
	files TLS
	log   *slog.Logger

	mu     sync.Mutex
	read   time.Time
	pems   [][]byte
	config *tls.Config
}

func newCertificates(files TLS, log *slog.Logger) (*certificates, error) {
	if files.Cert == "" || files.Key == "" {
		return nil, errors.New("tls needs both cert and key")
	}
	c := &certificates{files: files, log: log}
	return c, c.reload()
}

func (c *certificates) at(now time.Time) *tls.Config {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.read) >= rereadAfter {
		c.read = now
		// A renewal writes two files, and may be caught between them.
		if err := c.reload(); err != nil {
			c.log.Warn("keeping the previous TLS certificate", "error", err)
		}
	}
	return c.config
}

func (c *certificates) reload() error {
	// Content is compared, not times: Kubernetes swaps a link, and a copy may keep its old time.
	var pems [][]byte
	for _, path := range []string{c.files.Cert, c.files.Key, c.files.ClientCA} {
		if path == "" {
			continue
		}
		pem, err := os.ReadFile(path)
		if err != nil {
			return fmt.Errorf("tls: %w", err)
		}
		pems = append(pems, pem)
	}
	if slices.EqualFunc(pems, c.pems, bytes.Equal) {
		return nil
	}
	pair, err := tls.X509KeyPair(pems[0], pems[1])
	if err != nil {
		return fmt.Errorf("%s and %s: %w", c.files.Cert, c.files.Key, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	if c.files.ClientCA != "" {
		// Not required: a probe has no certificate, and a caller may have a token.
		config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(pems[2]) {
			return fmt.Errorf("tls.client_ca: %s holds no certificate in PEM", c.files.ClientCA)
		}
	}
	c.pems, c.config = pems, config
	c.log.Info("loaded the TLS certificate", "file", c.files.Cert, "expires", pair.Leaf.NotAfter)
	return nil
}

package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// TLS secures a connection to a store. Setting any key turns it on.
type TLS struct {
	Enabled bool `yaml:"enabled,omitempty" env:"ENABLED"`
	// CA is a PEM file of the authorities to trust in place of the system's.
	CA string `yaml:"ca,omitempty" env:"CA"`
	// Cert and Key are PEM files that identify this client.
	Cert       string `yaml:"cert,omitempty" env:"CERT"`
	Key        string `yaml:"key,omitempty" env:"KEY"`
	ServerName string `yaml:"server_name,omitempty" env:"SERVER_NAME"`
}

// Client returns the settings for crypto/tls, or nil when TLS is off.
func (t TLS) Client() (*tls.Config, error) {
	if t == (TLS{}) {
		return nil, nil
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: t.ServerName}
	if t.CA != "" {
		pem, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, fmt.Errorf("read the TLS authority: %w", err)
		}
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no certificate in PEM", t.CA)
		}
	}
	if t.Cert != "" || t.Key != "" {
		pair, err := tls.LoadX509KeyPair(t.Cert, t.Key)
		if err != nil {
			return nil, fmt.Errorf("read the TLS certificate and key: %w", err)
		}
		c.Certificates = []tls.Certificate{pair}
	}
	return c, nil
}

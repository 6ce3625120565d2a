package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"

	"github.com/caarlos0/env/v11"
	"github.com/goccy/go-yaml"
	"github.com/google/renameio/v2"
)

// Load lays the file at path, if there is one to name, and then the environment over c.
func (c *Config) Load(path string) error {
	if path != "" {
		if err := c.read(path); err != nil {
			return err
		}
	}
	parsers := map[reflect.Type]env.ParserFunc{reflect.TypeFor[Regions](): parseRegions}
	if err := env.ParseWithOptions(c, env.Options{Prefix: "QUOTALEDGER_", FuncMap: parsers}); err != nil {
		return fmt.Errorf("a QUOTALEDGER_* variable is wrong: %w", err)
	}
	return c.checkRegions()
}

func (c *Config) read(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("read the config: %w", err)
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	err = yaml.NewDecoder(bytes.NewReader(text), yaml.Strict()).Decode(c)
	// The library's own message quotes the lines around the fault, which may hold a password.
	if fault, ok := errors.AsType[yaml.Error](err); ok && fault.GetToken() != nil {
		at := fault.GetToken().Position
		return fmt.Errorf("%s:%d:%d: %s", path, at.Line, at.Column, fault.GetMessage())
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %s", path, yaml.FormatError(err, false, false))
	}
	return nil
}

// Write saves c at path, whole or not at all, for its owner's eyes only.
func (c *Config) Write(path string) error {
	text, err := yaml.Marshal(c)
	if err != nil {
		return fmt.Errorf("encode the config: %w", err)
	}
	if err := renameio.WriteFile(path, text, 0o600); err != nil {
		return fmt.Errorf("write the config: %w", err)
	}
	return nil
}

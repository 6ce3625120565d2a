package config

import (
	"fmt"
	"os"
	"reflect"

	"github.com/caarlos0/env/v11"
	"github.com/google/renameio/v2"
)

// Load overrides c with the file at path, unless path is empty, and then with the environment.
func (c *Config) Load(path string) error { return c.LoadWithOverlay(path, "") }

// LoadWithOverlay is Load with a second file, which overrides the first unless its path is empty.
func (c *Config) LoadWithOverlay(path, overlay string) error {
	if path != "" {
		if err := c.read(path); err != nil {
			return err
		}
	}
	if overlay != "" {
		if err := c.readOverlay(overlay); err != nil {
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
	if err := unmarshal(text, c); err != nil {
		return describeFault(path, err)
	}
	return nil
}

// Write saves c at path, whole or not at all. Only its owner may read the file, since it holds secrets.
func (c *Config) Write(path string) error {
	text, err := Marshal(c)
	if err != nil {
		return fmt.Errorf("encode the config: %w", err)
	}
	if err := renameio.WriteFile(path, text, 0o600); err != nil {
		return fmt.Errorf("write the config: %w", err)
	}
	return nil
}

package config

import "path/filepath"

// readOverlay overrides c with a file that only some processes read. A private key that the file names by a
// relative path lies beside it, so that its folder can be moved, or mounted anywhere.
func (c *Config) readOverlay(path string) error {
	before := c.Keys
	c.Keys.Author, c.Keys.Approver, c.Keys.Tenants = "", "", ""
	err := c.read(path)
	for key, earlier := range map[*string]string{&c.Keys.Author: before.Author, &c.Keys.Approver: before.Approver, &c.Keys.Tenants: before.Tenants} {
		if *key == "" {
			*key = earlier
		} else if !filepath.IsAbs(*key) {
			*key = filepath.Join(filepath.Dir(path), *key)
		}
	}
	return err
}

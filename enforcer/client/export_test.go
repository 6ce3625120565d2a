package client

import "time"

// KeepStream keeps the client from replacing its first stream, so that a test knows which checks share it.
func (c *Client) KeepStream() { c.sharing.life = time.Hour }

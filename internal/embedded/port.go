package embedded

import (
	"errors"
	"math/rand/v2"
	"net"
)

// Ports are chosen below the range that the kernel hands to outgoing
// connections, so that none of those takes a stopped store's port.
const (
	firstPort = 12000
	portCount = 20000
)

// FreePort returns a loopback port that nothing listens on: preferred, if that
// is one. Pass 0 for no preference.
func FreePort(preferred int) (int, error) {
	port := preferred
	var err error
	for range 100 {
		if port != 0 {
			var l net.Listener
			if l, err = net.Listen("tcp", hostPort(port)); err == nil {
				return port, l.Close()
			}
		}
		port = firstPort + rand.IntN(portCount)
	}
	return 0, errors.Join(errors.New("found no free port on "+loopback), err)
}

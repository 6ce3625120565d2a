package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"quotaledger/policy/internal/yamldoc"
)

// networks is the address ranges of a `cidr`. After tidy they are sorted, and none overlaps another.
type networks []netip.Prefix

// mappedBits is the length of ::ffff:0:0/96, under which IPv6 writes an IPv4 address.
const mappedBits = 96

func readNetworks(n yamldoc.Node, of key) (ns networks) {
	if of.field == endpointField || of.field == methodField || of.field == pathField {
		n.Failf("the %s is never an IP address; use `cidr` on an attribute", of.name)
	}
	if len(n.List()) == 0 {
		n.Failf("the list is empty; give at least one range")
	}
	for _, element := range n.List() {
		text := strings.TrimSpace(element.Text())
		network, err := netip.ParsePrefix(text)
		if address, notOne := netip.ParseAddr(text); notOne == nil && address.Zone() == "" {
			network, err = netip.PrefixFrom(address, address.BitLen()), nil
		}
		switch {
		case err != nil:
			element.Wantf("a range such as 198.51.100.64/26 or 2001:db8::/32, or one address")
		case network != network.Masked():
			element.Failf("%s is not the start of its range; write %s for the range, or %s for the one address", text, network.Masked(), network.Addr())
		case network.Addr().Is4In6():
			ns = append(ns, netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedBits))
		default:
			ns = append(ns, network)
		}
	}
	return ns
}

// tidy sorts the ranges, and drops each that lies within another.
func (ns networks) tidy() (kept networks) {
	slices.SortFunc(ns, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	for _, n := range ns {
		if len(kept) == 0 || !kept[len(kept)-1].Overlaps(n) {
			kept = append(kept, n)
		}
	}
	return kept
}

// contain reports whether a value is an address in one of the ranges. It ignores a port and a zone, which some gateways add.
func (ns networks) contain(value string) bool {
	if len(ns) == 0 {
		return false
	}
	address, err := netip.ParseAddr(value)
	if err != nil {
		withPort, err := netip.ParseAddrPort(value)
		if err != nil {
			return false
		}
		address = withPort.Addr()
	}
	address = address.WithZone("").Unmap()
	i, isFirst := slices.BinarySearchFunc(ns, address, func(n netip.Prefix, a netip.Addr) int { return n.Addr().Compare(a) })
	return isFirst || i > 0 && ns[i-1].Contains(address)
}

func (ns networks) describe() string {
	texts := make([]string, len(ns))
	for i, n := range ns {
		texts[i] = n.String()
	}
	return braced(setting{"cidr", bracketed(texts)})
}

// doubtRange warns of a value that is written as a range, and compared as text.
func (c *compiler) doubtRange(n yamldoc.Node, of key) {
	// Envoy's action of this name sends a range as the value.
	if network, err := netip.ParsePrefix(n.Text()); err == nil && !strings.HasPrefix(of.name, "masked_remote_address") {
		c.doubtAt(n, fmt.Sprintf("%q is compared with %s as text, which no address equals; write {cidr: [%s]} for the addresses in that range", of.name, n.Text(), network.Masked()))
	}
}

package setup

import (
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"quotaledger/ledger/clickhouse"
	"quotaledger/ledger/counter"
)

// Options are the flags of init, and its errors name them so.
type Options struct {
	Redis, ClickHouse string
	Kafka             []string
	// GRPC and HTTP are where the enforcer listens, and the others where the processes of those names do.
	GRPC, HTTP, APIGRPC, APIHTTP, ConsoleHTTP, LedgerHTTP string
	// Signers are the people who sign policies, and Finance those who move money.
	Signers, Finance []string
}

// Defaults are for one machine, with every store and server on loopback.
func Defaults() Options {
	return Options{
		Redis: "redis://127.0.0.1:6379", Kafka: []string{"127.0.0.1:9092"}, ClickHouse: "clickhouse://127.0.0.1:9000/quotaledger",
		HTTP: "127.0.0.1:8080", GRPC: "127.0.0.1:8081", APIHTTP: "127.0.0.1:8082", APIGRPC: "127.0.0.1:8083",
		ConsoleHTTP: "127.0.0.1:8084", LedgerHTTP: "127.0.0.1:8085",
		Signers: []string{"signer-1", "signer-2"}, Finance: []string{"finance-1", "finance-2"},
	}
}

// Check returns the first option that no server could start with.
func (o Options) Check() error {
	redis, err := counter.New(counter.Config{URL: o.Redis})
	if err != nil {
		return fmt.Errorf("--redis: %w", err)
	}
	_ = redis.Close()
	store, err := clickhouse.New(clickhouse.Config{URL: o.ClickHouse})
	if err != nil {
		return fmt.Errorf("--clickhouse: %w", err)
	}
	_ = store.Close()
	if len(o.Kafka) == 0 || slices.ContainsFunc(o.Kafka, func(broker string) bool { return portOf(broker) == 0 }) {
		return errors.New("--kafka: write the brokers as HOST:PORT,HOST:PORT, with no scheme or login")
	}
	if err := o.checkAddresses(); err != nil {
		return err
	}
	var programs []string
	for _, caller := range (Options{}).callers() {
		programs = append(programs, caller.Name)
	}
	if err := checkPeople("--signers", o.Signers, []string{"api", "console", "console-rollback", "admin"}); err != nil {
		return err
	}
	return checkPeople("--finance", o.Finance, programs)
}

func (o Options) checkAddresses() error {
	flags := map[string]string{}
	for _, a := range []struct{ flag, address string }{
		{"--http", o.HTTP}, {"--grpc", o.GRPC}, {"--api-http", o.APIHTTP}, {"--api-grpc", o.APIGRPC},
		{"--console-http", o.ConsoleHTTP}, {"--ledger-http", o.LedgerHTTP},
	} {
		if portOf(a.address) == 0 {
			return fmt.Errorf("%s: %q is not HOST:PORT with a port from 1 to 65535, as in 0.0.0.0:8080", a.flag, a.address)
		} else if other, taken := flags[a.address]; taken {
			return fmt.Errorf("%s and %s are both %s; give each a port of its own", other, a.flag, a.address)
		}
		flags[a.address] = a.flag
	}
	return nil
}

var hostName = regexp.MustCompile(`^[\w.:%-]*$`)

// portOf returns 0 unless address is HOST:PORT.
func portOf(address string) uint64 {
	host, text, _ := net.SplitHostPort(address)
	if port, err := strconv.ParseUint(text, 10, 16); err == nil && hostName.MatchString(host) {
		return port
	}
	return 0
}

// A person's name is also that of a file, and a word of a line under keys.trusted.
var personName = regexp.MustCompile(`^[\pL\pN][\pL\pN._@+-]{0,59}$`)

func checkPeople(flag string, names, taken []string) error {
	if len(names) < 2 {
		return fmt.Errorf("%s: name at least two people, so that one can approve what another asks for", flag)
	}
	for _, name := range names {
		if !personName.MatchString(name) {
			return fmt.Errorf("%s: %q is not a name of up to 60 letters, digits and . _ @ + -, starting with a letter or a digit", flag, name)
		} else if slices.Contains(taken, strings.ToLower(name)) {
			return fmt.Errorf("%s: the name %q is taken; give each person one of their own", flag, name)
		}
		taken = append(taken, strings.ToLower(name))
	}
	return nil
}

// Reachable returns the address by which this machine reaches a server that listens on address.
func (Options) Reachable(address string) string {
	if host, port, _ := net.SplitHostPort(address); host == "" || net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}

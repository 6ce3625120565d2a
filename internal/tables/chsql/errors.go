package chsql

import (
	"errors"
	"fmt"
	"slices"

	ch "github.com/ClickHouse/clickhouse-go/v2"
)

// The server's error codes that callers tell apart.
const (
	UnknownTable    = 60
	SyntaxError     = 62
	UnknownDatabase = 81
	UnknownSetting  = 115
	TimeoutExceeded = 159
	MemoryExceeded  = 241

	alreadyRunning     = 216
	unsatisfiedQuorum  = 286
	replicaNotInQuorum = 289
)

// HasCode reports whether the server refused a statement with one of the codes.
func HasCode(err error, codes ...int32) bool {
	exception, ok := errors.AsType[*ch.Exception](err)
	return ok && slices.Contains(codes, exception.Code)
}

// failure is an error whose message already names the server.
type failure struct {
	message string
	cause   error
}

func (f *failure) Error() string { return f.message }
func (f *failure) Unwrap() error { return f.cause }

// Failed adds the server's address and the action, such as "read streams", to an error. It returns
// nil, and any error that Failed itself made, unchanged.
func (db *DB) Failed(action string, err error) error {
	_, named := err.(*failure) //nolint:errorlint // One that was wrapped since, such as a shard's, is named again.
	switch {
	case err == nil || named:
		return err
	case HasCode(err, UnknownDatabase):
		return &failure{fmt.Sprintf("ClickHouse at %s has no database %q yet: start a recorder, which creates it", db.Address(), db.Name()), err}
	}
	return &failure{fmt.Sprintf("ClickHouse at %s: %s: %v", db.Address(), action, err), err}
}

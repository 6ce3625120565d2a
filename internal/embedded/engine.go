package embedded

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
)

// engineName is the argv[0] that turns this binary into the ClickHouse child.
// It is also what `ps` shows.
const engineName = "quotaledger-clickhouse"

// lifelineFD is the child's end of a pipe that the parent never writes to. The
// kernel closes the other end however the parent ends, kill -9 included.
const lifelineFD = 3

// This is an init, not a call in main, so that it works in every test binary too.
func init() {
	if len(os.Args) < 2 || os.Args[0] != engineName {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
		// An acknowledged insert is already in its part's files, and no exit
		// handler of the engine's can delay this.
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}()
	fmt.Fprintln(os.Stderr, runEngine(os.Args[1], os.Args[2:]))
	os.Exit(1)
}

// runEngine runs chDB as the clickhouse command until its query ends, and says why it did.
func runEngine(library string, args []string) error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	if err != nil {
		return fmt.Errorf("load %s: %w", library, err)
	}
	var (
		query       func(argc int32, argv **byte) uintptr
		resultError func(result uintptr) string
	)
	purego.RegisterLibFunc(&query, handle, "chdb_query_cmdline")
	purego.RegisterLibFunc(&resultError, handle, "chdb_result_error")

	argv := make([]*byte, len(args)+1)
	for i, arg := range args {
		if argv[i], err = syscall.BytePtrFromString(arg); err != nil {
			return err
		}
	}
	result := query(int32(len(args)), &argv[0])
	runtime.KeepAlive(argv)
	if message := resultError(result); message != "" {
		return errors.New(message)
	}
	return errors.New("the engine was stopped")
}

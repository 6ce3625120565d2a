package bench

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// CPU returns the user and system time that the processes have used so far, to 10 ms each.
func CPU(pids ...int) (time.Duration, error) {
	var seconds float64
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		var stat procfs.ProcStat
		if err == nil {
			stat, err = process.Stat()
		}
		if err != nil {
			return 0, fmt.Errorf("read the CPU time of process %d, which must run on this Linux machine: %w", pid, err)
		}
		seconds += stat.CPUTime()
	}
	return time.Duration(seconds * float64(time.Second)), nil
}

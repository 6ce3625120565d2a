// Package defaults holds defaults that the config file shares with a public package, which applies
// them to a field that its caller left at zero. They are here so that each is written once.
//
// It imports nothing of this project, so a package of any layer may use it.
package defaults

import "time"

// Each is named after its key in docs/configuration.md, which says what it does.
const (
	EnforcerAccountBytes   = 96 << 20
	ExtProcBufferBytes     = 256 << 20
	ExtProcMaxCalls        = 10_000
	ExtProcMaxRequestBytes = 32 << 20
	ExtProcOutputTokens    = 4096
	RecorderAbandonAfter   = 2 * time.Minute
	RecorderBackupSpan     = 10 * time.Minute
	RecorderLinger         = time.Second
	ReconcilerRaiseEvery   = 2 * time.Second
	ReconcilerSealEvery    = time.Minute
)

// MaxSkew is how far two clocks may differ and still agree. It is no setting, since every process must
// use the same. It is less than a counter outlives its window, so a clock that agrees has expired none early.
const MaxSkew = 30 * time.Second

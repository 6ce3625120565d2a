// Package enforcer decides whether calls may proceed. It matches a check to its limits, spends from
// leases or asks Redis, decides alone within a bound when Redis is away, and journals every answer
// before it gives it. The packages below it are the doors and the client.
//
// It holds no lock while it waits for a store, and does its background work in Tick, so that a
// simulator can drive it on a virtual clock.
package enforcer

// Package counter keeps the counts that enforcers decide by: quotas, rates and slots.
//
// Redis holds them for a region, and Memory for one process. The two follow the same rules, and a
// test holds them equal. A take is all or nothing and is never retried, so an unknown outcome may
// leak units until the next true up, but cannot overspend.
package counter

package demo

import (
	"bytes"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"time"
)

// Policy is the demo's policy file.
//
//go:embed policy.yaml
var Policy []byte

// lastMonth returns the start of the latest month that has ended in every time zone.
func lastMonth(now time.Time) time.Time {
	year, month, _ := now.UTC().AddDate(0, 0, -1).Date()
	return time.Date(year, month-1, 1, 0, 0, 0, 0, time.UTC)
}

// sampleUsage makes up a month of usage as CSV. On the 10th acme borrows, and on the 11th it runs into overage.
func sampleUsage(month time.Time) []byte {
	random := rand.New(rand.NewPCG(1, 1))
	csv := bytes.NewBufferString("time,tenant,endpoint,units\n")
	for day := month; day.Month() == month.Month(); day = day.AddDate(0, 0, 1) {
		acme := 500 + random.IntN(250)
		switch day.Day() {
		case 10:
			acme = 1150
		case 11:
			acme = 3400
		}
		noon := day.Add(12 * time.Hour).Format(time.RFC3339)
		fmt.Fprintf(csv, "%s,acme,search,%d\n%s,globex,search,%d\n", noon, acme, noon, 100+random.IntN(300))
	}
	return csv.Bytes()
}

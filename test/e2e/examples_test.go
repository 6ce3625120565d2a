package e2e

import (
	"encoding/csv"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
)

// shownCommands matches a block of commands, and the table that shows what the last of them prints.
var shownCommands = regexp.MustCompile("```sh\n([^`]*)```\n\n((?:\\|.*\n)+)")

func TestTheWorkedBillsComeOutAsWritten(t *testing.T) {
	t.Parallel()
	examples := []string{"llm", "sms", "commitment"}
	r, s := newReader(t), newSystem(t, stores{})
	r.env = append(r.env, "QUOTALEDGER_CONFIG="+s.config())
	s.writePolicy(joinedPolicy(t, examples))
	s.dev.start()
	s.awaitProof()
	for _, name := range examples {
		page := "examples/" + name + ".md"
		r.save(name+".csv", blocks(t, page, "csv")[0])
		shown := shownCommands.FindAllStringSubmatch(readFile(t, "docs/"+page), -1)
		equal(t, "blocks of commands with a table in "+page, len(shown), len(blocks(t, page, "sh")))
		for _, block := range shown {
			last := strings.LastIndex(block[1], "quotaledger ")
			r.shell(block[1][:last]).expect(0)
			expectTable(t, block[2], r.shell(strings.TrimSpace(block[1][last:])+" --format csv").expect(0).stdout)
		}
	}

	// The closes and their adjustments come to what the pages work out.
	s.awaitRows(`SELECT tenant, toYYYYMM(period_start), toFloat64(sum(amount)) AS billed, toFloat64(sum(earned)) FROM charges
		WHERE period_start < '2026-04-01' GROUP BY ALL ORDER BY ALL`,
		"('acme',202603,27.11,0) ('globex',202603,40,25.69) ('initech',202602,25,0) ('initech',202603,63.01,0) "+
			"('umbrella',202501,108000,21600) ('umbrella',202504,0,27000) ('umbrella',202507,0,37800) ('umbrella',202510,13500,21600)")
	s.verify()
}

// joinedPolicy makes one policy of several examples, which share no names, so that one `dev` serves them all.
func joinedPolicy(t *testing.T, examples []string) string {
	joined := map[string]map[string]yaml.Node{"endpoints": {}, "meters": {}, "plans": {}}
	for _, name := range examples {
		var sections map[string]map[string]yaml.Node
		must(t, yaml.Unmarshal([]byte(readFile(t, "docs/examples/"+name+".yaml")), &sections))
		for key, section := range sections {
			maps.Copy(joined[key], section)
		}
	}
	text, err := yaml.Marshal(joined)
	must(t, err)
	return string(text)
}

// expectTable compares a table of the manual with the same columns of some CSV.
func expectTable(t *testing.T, table, printed string) {
	t.Helper()
	records, err := csv.NewReader(strings.NewReader(printed)).ReadAll()
	must(t, err)
	var want, got [][]string
	for line := range strings.Lines(table) {
		if cells := strings.Split(line, "|"); !strings.HasPrefix(line, "|-") {
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			want = append(want, cells[1:len(cells)-1])
		}
	}
	for _, record := range records {
		var row []string
		for _, column := range want[0] {
			if i := slices.Index(records[0], column); i >= 0 {
				row = append(row, record[i])
			}
		}
		got = append(got, row)
	}
	if !slices.EqualFunc(got, want, slices.Equal) {
		t.Errorf("the page has\n%s\nand the command printed\n%s", table, printed)
	}
}

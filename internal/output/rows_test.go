package output_test

import (
	"strings"
	"testing"

	"quotaledger/internal/output"
)

func TestUsersTextStaysText(t *testing.T) {
	for format, want := range map[output.Format]string{
		output.JSONLines: `{"tenant":"=1+1\u001b[2J","units":-3,"amount":"-0.10","final":true,"closed":null}` + "\n",
		output.CSV:       "tenant,units,amount,final,closed\n'=1+1\x1b[2J,-3,-0.10,true,\n",
		output.Table:     `"=1+1\x1b[2J"     -3   -0.10  true`,
	} {
		var out strings.Builder
		rows := output.New(&out, format, "tenant", "units", "amount", "final", "closed")
		rows.Add(output.Text("=1+1\x1b[2J"), output.Int(-3), output.Money("-0.10"), output.Bool(true), output.Cell{})
		if err := rows.Close(); err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(out.String(), want) {
			t.Errorf("%s: got\n%s\nwant\n%s", format, out.String(), want)
		}
	}
}

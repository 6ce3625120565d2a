package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"quotaledger/internal/output"
)

func textOrNull(text string) output.Cell {
	if text == "" {
		return output.Cell{}
	}
	return output.Text(text)
}

func countOrNull(n uint32) output.Cell {
	if n == 0 {
		return output.Cell{}
	}
	return output.Int(n)
}

func timestampOrNull(t *timestamppb.Timestamp) output.Cell {
	if t == nil {
		return output.Cell{}
	}
	return output.Time(t.AsTime())
}

// amountCell is for an amount as the API writes it, which is money if there is a currency.
func amountCell(amount, currency string) output.Cell {
	switch {
	case amount == "":
		return output.Cell{}
	case currency != "":
		return output.Money(amount)
	}
	return output.Number(amount)
}

func decimalCell(n float64, places int) output.Cell {
	return output.Number(strconv.FormatFloat(n, 'f', places, 64))
}

// namesCell gives the whole list in the formats for programs, and only its first names in a table.
func namesCell(format output.Format, names []string) output.Cell {
	const most = 3
	switch {
	case format != output.Table:
		encoded, _ := json.Marshal(append([]string{}, names...)) // Strings always encode.
		return output.JSON(encoded)
	case len(names) > most:
		return output.Text(fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most))
	}
	return output.Text(strings.Join(names, ", "))
}

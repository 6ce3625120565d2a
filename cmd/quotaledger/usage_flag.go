package main

import (
	"errors"
	"strconv"

	"github.com/spf13/pflag"
)

// usageFlag adds --usage, which takes a whole number for each meter.
func usageFlag(flags *pflag.FlagSet, usage *map[string]int64, help string) {
	flags.StringToInt64Var(usage, "usage", nil, help)
	flag := flags.Lookup("usage")
	flag.Value, flag.DefValue = usageValue{flag.Value}, ""
}

type usageValue struct{ pflag.Value }

func (v usageValue) Set(text string) error {
	err := v.Value.Set(text)
	if errors.Is(err, strconv.ErrSyntax) || errors.Is(err, strconv.ErrRange) {
		return errors.New("write METER=UNITS with a whole number; a money meter counts billionths, so 1.50 is 1500000000")
	}
	return err
}

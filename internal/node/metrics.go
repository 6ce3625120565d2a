package node

import "github.com/prometheus/client_golang/prometheus"

// total is a counter that is read at each scrape.
func total[N int | uint64](name, help string, read func() N) prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
}

// gauge is a gauge that is read at each scrape.
func gauge[N int64 | uint32 | uint64 | float64](name, help string, read func() N) prometheus.Collector {
	return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
}

// whether is a gauge of 1 or 0.
func whether(name, help string, holds func() bool) prometheus.Collector {
	return gauge(name, help, func() float64 {
		if holds() {
			return 1
		}
		return 0
	})
}

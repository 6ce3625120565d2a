package console

import (
	"cmp"
	"maps"
	"strconv"

	"quotaledger/internal/tables"
)

const (
	pageSize = 50
	// shortPage is for a list that shares its page with others.
	shortPage = 12
	// lastPage bounds what a query has to sort. To see later rows, a visitor must use a filter or SQL.
	lastPage = 200
)

// listing is a part of a list. Every list that has a bound is one, and the template "pages" follows its rows:
// that leads to the rest, or says that there is more.
type listing[Row any] struct {
	Rows           []Row
	Previous, Next string
	// CutAfter is how many rows can be seen, where the list has more and no link leads to them. Otherwise it is 0.
	CutAfter int
}

// topOf keeps the first rows of a list that has no pages. It must be given one more than most, if there is one.
func topOf[Row any](most int, rows []Row) listing[Row] {
	if len(rows) > most {
		return listing[Row]{Rows: rows[:most], CutAfter: most}
	}
	return listing[Row]{Rows: rows}
}

// pager is a visit's place in one list. Each list of a page has a parameter of its own.
type pager struct {
	visit             *visit
	parameter, anchor string
	page, size        int
}

// pager returns the visit's place in the list that is under the element with the given id.
func (v *visit) pager(id string, size int) (pager, error) {
	page, err := v.pageNumber(id + "_page")
	return pager{v, id + "_page", "#" + id, page, size}, err
}

func (v *visit) pageNumber(parameter string) (int, error) {
	page, err := strconv.Atoi(cmp.Or(v.query.Get(parameter), "1"))
	if err != nil || page < 1 || page > lastPage {
		return 0, badInput("A page is a number from 1 to %d.", lastPage)
	}
	return page, nil
}

// rows is what to read for the page. It has one row more, which shows whether there is a next page.
func (p pager) rows() tables.Page { return tables.Page{Skip: (p.page - 1) * p.size, Rows: p.size + 1} }

func (p pager) linkTo(page int) string {
	query := maps.Clone(p.visit.query)
	query.Set(p.parameter, strconv.Itoa(page))
	return p.visit.path + "?" + query.Encode() + p.anchor
}

// pageAt takes the rows from the pager's page on.
func pageAt[Row any](p pager, rows []Row) listing[Row] {
	l := listing[Row]{Rows: rows[:min(len(rows), p.size)]}
	if p.page > 1 {
		l.Previous = p.linkTo(p.page - 1)
	}
	switch {
	case len(rows) <= p.size:
	case p.page < lastPage:
		l.Next = p.linkTo(p.page + 1)
	default:
		l.CutAfter = lastPage * p.size
	}
	return l
}

// pageAmong takes all the rows of a list.
func pageAmong[Row any](p pager, all []Row) listing[Row] {
	return pageAt(p, all[min(len(all), p.rows().Skip):])
}

// mainList is the visit's place in the list that a page is about.
func (v *visit) mainList() pager {
	return pager{visit: v, parameter: "page", page: v.page, size: pageSize}
}

func (v *visit) rows() tables.Page { return v.mainList().rows() }

// pageOf takes the rows of the main list from the visit's page on.
func pageOf[Row any](v *visit, rows []Row) listing[Row] { return pageAt(v.mainList(), rows) }

// shown turns the ledger's rows into the types that have what a template needs.
func shown[Row, Shown any](rows []Row, show func(Row) Shown) []Shown {
	all := make([]Shown, len(rows))
	for i, row := range rows {
		all[i] = show(row)
	}
	return all
}

// showing is shown for the rows of a listing.
func showing[Row, Shown any](l listing[Row], show func(Row) Shown) listing[Shown] {
	return listing[Shown]{shown(l.Rows, show), l.Previous, l.Next, l.CutAfter}
}

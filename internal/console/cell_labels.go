package console

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
)

// A template escapes every < in what it is given, so these match only the templates' own markup.
var (
	tableMarkup = regexp.MustCompile(`(?s)<table\b|<tfoot\b|<tr\b|<th\b[^>]*>(.*?)</th>|<td\b(?: colspan="(\d+)")?`)
	anyTag      = regexp.MustCompile(`<[^>]*>|"`)
)

// labelCells gives each cell of a table's body the heading of its column, as `data-label`. On a narrow screen the
// stylesheet lays a row out as a block of labelled values, and CSS cannot look a heading up.
func labelCells(page []byte) []byte {
	var headings [][]byte
	var column int
	return tableMarkup.ReplaceAllFunc(page, func(markup []byte) []byte {
		parts := tableMarkup.FindSubmatch(markup)
		switch {
		case bytes.HasPrefix(markup, []byte("<tr")):
			column = 0
		case bytes.HasPrefix(markup, []byte("<th")):
			headings = append(headings, anyTag.ReplaceAll(parts[1], nil))
		case !bytes.HasPrefix(markup, []byte("<td")):
			headings = nil
		case parts[2] != nil:
			span, _ := strconv.Atoi(string(parts[2]))
			column += span
		case column < len(headings):
			column++
			return fmt.Appendf(nil, `<td data-label="%s"`, headings[column-1])
		}
		return markup
	})
}

package console

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	text "text/template"
	"text/template/parse"
)

// pageTypes gives each template the type that its loader returns.
var pageTypes = map[string]reflect.Type{
	"overview": loads((*console).overview), "tenants": loads((*console).tenants), "tenant": loads((*console).tenant),
	"statement": loads((*console).statement), "calls": loads((*console).calls), "call": loads((*console).call),
	"outages": loads((*console).outages), "releases": loads((*console).releases), "release": loads((*console).release),
	"periods": loads((*console).periods), "period": loads((*console).period), "regions": loads((*console).regions),
	"approvals": loads((*console).approvals), "form": reflect.TypeFor[formPage](), "signout": reflect.TypeFor[float64](),
	"changes": loads((*console).changes), "problem": reflect.TypeFor[problemPage](), "signin": reflect.TypeFor[signInPage](),
}

func loads[T any](func(*console, *visit) (T, error)) reflect.Type { return reflect.TypeFor[T]() }

// A template's names are checked only when it runs, and only in the branches that it takes.
func TestEveryBranchOfEveryPageCanBeDrawn(t *testing.T) {
	drawn := branches{}
	for name, page := range templates() {
		if pageTypes[name] == nil {
			t.Fatalf("the page %s is not in pageTypes", name)
		}
		watched := text.Must(text.New("").Funcs(functions).ParseFS(files, "pages/shared/*.html", "pages/"+name+".html"))
		for _, part := range watched.Templates() {
			drawn.mark(part.Tree, part.Root)
		}
		page, err := page.Clone()
		must(t, err)
		random := rand.New(rand.NewPCG(1, 2))
		for range 200 {
			var f frame
			content := reflect.New(pageTypes[name]).Elem()
			fill(random, reflect.ValueOf(&f).Elem(), "", false)
			fill(random, content, "", false)
			f.Content = content.Interface()
			must(t, watched.ExecuteTemplate(drawn, "frame", f))
			must(t, page.ExecuteTemplate(io.Discard, "frame", f))
		}
	}
	for _, branch := range slices.Sorted(maps.Keys(drawn)) {
		if !drawn[branch] {
			t.Errorf("no value draws %s", branch)
		}
	}
}

// branches notes which marks were written to it.
type branches map[string]bool

func (b branches) Write(p []byte) (int, error) {
	if _, isMark := b[string(p)]; isMark {
		b[string(p)] = true
	}
	return len(p), nil
}

// mark has a list, and each within it, end by writing its own place.
func (b branches) mark(tree *parse.Tree, list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		switch n := node.(type) {
		case *parse.IfNode:
			branch = n.BranchNode
		case *parse.WithNode:
			branch = n.BranchNode
		case *parse.RangeNode:
			branch = n.BranchNode
		}
		b.mark(tree, branch.List)
		b.mark(tree, branch.ElseList)
	}
	// The root of a file holds only its definitions.
	if list == tree.Root && parse.IsEmptyTree(list) {
		return
	}
	place, _ := tree.ErrorContext(list)
	if _, known := b[place]; !known {
		b[place] = false
	}
	list.Nodes = append(list.Nodes, &parse.TextNode{NodeType: parse.NodeText, Text: []byte(place)})
}

// fill leaves about a third of the values zero, but none that a loader always sets.
func fill(random *rand.Rand, v reflect.Value, name string, embedded bool) {
	always := embedded || slices.Contains([]string{"Chart", "Amount", "Total", "Adjusted", "Owed", "Paid", "Earned"}, name)
	if v.Kind() != reflect.Struct && !always && random.IntN(3) == 0 {
		return
	}
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous {
				// By its address, since an embedded type may be unexported.
				fill(random, reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem(), field.Name, field.Anonymous)
			}
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(random, v.Elem(), name, false)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		for i := range v.Len() {
			fill(random, v.Index(i), name, v.Type().Elem().Kind() == reflect.Pointer)
		}
	case v.Type() == reflect.TypeFor[map[string]string]():
		v.Set(reflect.ValueOf(map[string]string{"JPY": "2"}))
	case kind == reflect.String:
		// Some branches ask for a certain word.
		state := []string{"scheduled", "cancelled", "in force"}[random.IntN(3)]
		v.SetString(cmp.Or(map[string]string{"Item": "fee", "Kind": "decision", "State": state, "Contact": "silent"}[name], "2"))
	case kind == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(2 << random.IntN(v.Type().Bits()*3/4))
	case v.CanUint():
		v.SetUint(1 + random.Uint64N(2))
	case v.CanFloat():
		v.SetFloat(2)
	case v.Type() == reflect.TypeFor[error]():
		v.Set(reflect.ValueOf(errors.New("refused")))
	}
}

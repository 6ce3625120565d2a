// Command finish turns what protoc-gen-openapi writes, on standard input, into the OpenAPI file that is served. It adds what
// that generator cannot know: which fields an answer always has, which may be null, the errors, and the credentials.
package main

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	quotaledgerv1 "quotaledger/schemas/quotaledger/v1"
)

//go:embed additions.yaml
var additions []byte

type object = map[string]any

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	var doc, more object
	if err := yaml.NewDecoder(os.Stdin).Decode(&doc); err != nil {
		return err
	}
	if err := yaml.Unmarshal(additions, &more); err != nil {
		return err
	}
	sent, answered := messages{}, messages{}
	protoregistry.GlobalFiles.RangeFilesByPackage(quotaledgerv1.File_quotaledger_v1_enforcer_proto.Package(), func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for j := range methods.Len() {
				sent.add(methods.Get(j).Input())
				answered.add(methods.Get(j).Output())
			}
		}
		return true
	})
	for name, schema := range at(doc, "components", "schemas") {
		finishSchema(schema.(object), sent[name], answered[name])
	}
	merge(doc, more)
	for _, operations := range at(doc, "paths") {
		for _, operation := range operations.(object) {
			at(operation.(object), "responses")["default"] = object{"$ref": "#/components/responses/Problem"}
		}
	}
	unwrapDescriptions(doc)
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(doc)
}

// messages are by the names of their schemas.
type messages map[string]protoreflect.MessageDescriptor

func (ms messages) add(m protoreflect.MessageDescriptor) {
	if m == nil || ms[string(m.Name())] != nil {
		return
	}
	ms[string(m.Name())] = m
	for i := range m.Fields().Len() {
		ms.add(m.Fields().Get(i).Message())
	}
}

// finishSchema takes the schema's message as sent, if a request holds it, and as answered, if an answer does.
func finishSchema(schema object, sent, answered protoreflect.MessageDescriptor) {
	message := answered
	if answered == nil {
		// Only a request is closed, since a later release may add to an answer.
		message, schema["additionalProperties"] = sent, false
	}
	var required []string
	properties := at(schema, "properties")
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		name := string(field.Name())
		property, kind := at(properties, name), field.Kind()
		if !field.HasOptionalKeyword() {
			required = append(required, name)
		}
		if field.IsMap() {
			property, kind = at(property, "additionalProperties"), field.MapValue().Kind()
		}
		switch {
		case kind == protoreflect.Int64Kind:
			if property["pattern"] = `^-?[0-9]+$`; sent != nil {
				property["type"] = []string{"integer", "string"}
			}
		case kind == protoreflect.MessageKind && !field.IsList() && answered != nil:
			allowNull(property)
		}
	}
	if sent == nil {
		schema["required"] = required
	}
}

func allowNull(property object) {
	switch {
	case property["type"] != nil:
		property["type"] = []any{property["type"], "null"}
	case property["allOf"] != nil:
		property["anyOf"] = append(property["allOf"].([]any), object{"type": "null"})
		delete(property, "allOf")
	default:
		property["anyOf"] = []any{object{"$ref": property["$ref"]}, object{"type": "null"}}
		delete(property, "$ref")
	}
}

func at(o object, path ...string) object {
	for _, key := range path {
		o = o[key].(object)
	}
	return o
}

func merge(into, from object) {
	for key, value := range from {
		old, both := into[key].(object)
		if more, ok := value.(object); ok && both {
			merge(old, more)
		} else {
			into[key] = value
		}
	}
}

// unwrapDescriptions joins the lines of comments.
func unwrapDescriptions(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			unwrapDescriptions(item)
		}
	case object:
		if text, ok := value["description"].(string); ok {
			value["description"] = strings.Join(strings.Fields(text), " ")
		}
		for _, member := range value {
			unwrapDescriptions(member)
		}
	}
}

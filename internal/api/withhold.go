package api

import (
	"context"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"quotaledger/internal/access"
)

var (
	// staffFields are those of a record that someone wrote. A decision's `reason` is not among them, since it has no actor.
	staffFields = []protoreflect.Name{"actor", "reason", "ended_by", "end_reason", "approver"}
	moneyFields = []protoreflect.Name{"paid", "paid_currency", "effects"}
)

// withhold clears what the caller may not see of an answer.
func withhold(ctx context.Context, response proto.Message) {
	if _, own := access.OwnTenant(ctx); own {
		eachMessage(response.ProtoReflect(), func(m protoreflect.Message) {
			if m.Descriptor().Fields().ByName("actor") != nil {
				clearFields(m, staffFields)
			}
		})
	}
	if !access.SeesMoney(ctx) {
		eachMessage(response.ProtoReflect(), func(m protoreflect.Message) { clearFields(m, moneyFields) })
	}
}

func clearFields(m protoreflect.Message, names []protoreflect.Name) {
	for _, name := range names {
		if field := m.Descriptor().Fields().ByName(name); field != nil {
			m.Clear(field)
		}
	}
}

func eachMessage(m protoreflect.Message, visit func(protoreflect.Message)) {
	visit(m)
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil || field.IsMap():
		case field.IsList():
			for i := range value.List().Len() {
				eachMessage(value.List().Get(i).Message(), visit)
			}
		default:
			eachMessage(value.Message(), visit)
		}
		return true
	})
}

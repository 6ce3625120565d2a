package policy

import (
	"fmt"
	"unicode/utf8"
)

// The bounds of a request. Lengths are in bytes.
const (
	MaxFieldLength = 256
	MaxValueLength = 1024
	MaxPathLength  = 8192
	MaxAttributes  = 32
	maxMeters      = 16
)

// BlankValue stands for an empty value that limits must count. To a policy an empty value is an absent one.
const BlankValue = "~"

// Request is what a policy needs to know of a call. Every field is optional.
type Request struct {
	Tenant, App string
	// Endpoint names an endpoint, in place of Method and Path.
	Endpoint     string
	Method, Path string
	Attributes   map[string]string
	// Usage is in units by meter. Requests defaults to the endpoint's cost, or 1.
	Usage map[string]int64
	// Blank names those of "tenant", "endpoint" and "path" that were given with an empty value. To `per`, and to
	// a `match` on values, they are BlankValue, so that such calls count together. For all else they are absent.
	// A blank tenant is seen so only under `unmatched: allow`: elsewhere a limit that it met would let it in.
	Blank []string
	// Hashed says that private attributes come from the log, and so are hashed already.
	Hashed bool
}

// FieldError is a request's fault: the caller must change the field that it names.
type FieldError struct {
	Field, Problem string
}

func (e *FieldError) Error() string { return e.Field + ": " + e.Problem }

// Validate returns a *FieldError if the request exceeds a bound.
func (r *Request) Validate() error {
	for _, f := range [...]struct{ name, value string }{
		{"tenant", r.Tenant}, {"app", r.App}, {"endpoint", r.Endpoint}, {"method", r.Method},
	} {
		if err := ValidateField(f.name, f.value); err != nil {
			return err
		}
	}
	if len(r.Path) > MaxPathLength {
		return &FieldError{"path", tooLong(r.Path, MaxPathLength)}
	}
	if len(r.Attributes) > MaxAttributes {
		return &FieldError{"attributes", fmt.Sprintf("there are %d, and the most is %d", len(r.Attributes), MaxAttributes)}
	}
	for key, value := range r.Attributes {
		if problem := textProblem(key, MaxFieldLength); problem != "" {
			return &FieldError{"attributes", "a key " + problem}
		}
		if problem := textProblem(value, MaxValueLength); problem != "" {
			return &FieldError{"attributes." + key, problem}
		}
	}
	return ValidateUsage(r.Usage)
}

// ValidateField returns a *FieldError unless value is text of at most MaxFieldLength bytes.
func ValidateField(name, value string) error {
	if problem := textProblem(value, MaxFieldLength); problem != "" {
		return &FieldError{name, problem}
	}
	return nil
}

// ValidateUsage returns a *FieldError for too many meters, or an amount outside 0 to MaxAmount.
func ValidateUsage(usage map[string]int64) error {
	if len(usage) > maxMeters {
		return &FieldError{"usage", fmt.Sprintf("there are %d meters, and the most is %d", len(usage), maxMeters)}
	}
	for meter, units := range usage {
		if meter == "" {
			return &FieldError{"usage", "a meter has no name"}
		}
		if problem := textProblem(meter, MaxFieldLength); problem != "" {
			return &FieldError{"usage", "a meter's name " + problem}
		}
		if units < 0 || units > MaxAmount {
			return &FieldError{"usage." + meter, fmt.Sprintf("is %d, and must be from 0 to %d", units, MaxAmount)}
		}
	}
	return nil
}

func textProblem(text string, most int) string {
	if len(text) > most {
		return tooLong(text, most)
	}
	ascii := true
	for i := range len(text) {
		if text[i] < ' ' && text[i] != '\t' || text[i] == 0x7f {
			return "holds a control character"
		}
		ascii = ascii && text[i] < utf8.RuneSelf
	}
	if !ascii && !utf8.ValidString(text) {
		return "is not valid UTF-8"
	}
	return ""
}

func tooLong(text string, most int) string {
	return fmt.Sprintf("is %d bytes long, and the most is %d", len(text), most)
}

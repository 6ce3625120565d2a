package convert

import (
	"encoding/base64"
	"slices"
)

const (
	defaultPageSize = 100
	// MaxPageSize is the most that a request's page_size may be.
	MaxPageSize = 1000
)

// PageSize reads a request's page_size.
func PageSize(asked int32) (int, error) {
	switch {
	case asked == 0:
		return defaultPageSize, nil
	case asked < 0 || asked > MaxPageSize:
		return 0, Invalid("page_size", "is %d, and must be from 1 to %d", asked, MaxPageSize)
	}
	return int(asked), nil
}

// Next returns the `next` of a page whose last item has that key.
func Next(key string) string { return base64.RawURLEncoding.EncodeToString([]byte("." + key)) }

// After returns the key in a request's `after`, or "" for the first page.
func After(after string) (key string, err error) {
	if after == "" {
		return "", nil
	}
	raw, err := base64.RawURLEncoding.DecodeString(after)
	if err != nil || len(raw) == 0 || raw[0] != '.' {
		return "", ErrAfter
	}
	return string(raw[1:]), nil
}

// ErrAfter is the fault of an `after` that no page of the list gave.
var ErrAfter = Invalid("after", "is not the `next` of a page of this list")

// Paged is a request for a page.
type Paged interface {
	GetAfter() string
	GetPageSize() int32
}

// Page cuts a page from a whole list, whose order is stable and in which no two items have the same key.
func Page[T any](request Paged, items []T, key func(T) string) (page []T, next string, err error) {
	size, err := PageSize(request.GetPageSize())
	if err != nil {
		return nil, "", err
	}
	if request.GetAfter() != "" {
		after, err := After(request.GetAfter())
		last := slices.IndexFunc(items, func(item T) bool { return key(item) == after })
		if err != nil || last < 0 {
			return nil, "", ErrAfter
		}
		items = items[last+1:]
	}
	if len(items) > size {
		return items[:size], Next(key(items[size-1])), nil
	}
	return items, "", nil
}

// All follows a list through its pages, for a caller of the API.
func All[T any](page func(after string) (items []T, next string, err error)) (all []T, err error) {
	for after := ""; ; {
		items, next, err := page(after)
		if all, after = append(all, items...), next; err != nil || next == "" {
			return all, err
		}
	}
}

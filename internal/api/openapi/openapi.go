// Package openapi holds the OpenAPI file of every JSON route. `make generate` writes it.
package openapi

import (
	_ "embed"
	"net/http"
)

//go:embed openapi.json
var file []byte

// Serve answers with the file.
func Serve(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(file) // A client that has gone needs no answer.
}

// Command serve runs the stand-in LLM provider, and prints its own count of each call.
package main

import (
	"flag"
	"log"
	"net/http"
	"time"

	"quotaledger/test/standin"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9000", "the `HOST:PORT` to serve on")
	flag.Parse()
	log.SetFlags(log.Ltime)
	log.Printf("a stand-in for OpenAI and Anthropic, on http://%s", *address)
	server := &http.Server{Addr: *address, Handler: &standin.Server{Log: log.Default()}, ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}

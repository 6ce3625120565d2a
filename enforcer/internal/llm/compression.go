package llm

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"iter"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdWindow is the most that HTTP's zstd coding may use. Brotli's format stops at 16 MiB, and
	// deflate's at 32 KiB.
	maxZstdWindow = 8 << 20
	// maxChunkGrowth is the most that one chunk of a response may decompress to.
	maxChunkGrowth = 32 << 20
)

var errChunkGrowth = errors.New("a chunk decompresses to too many bytes")

// A decompressor opens a compressed body. What it returns starts no goroutine and needs no closing.
type decompressor func(*bufio.Reader) (io.Reader, error)

// decompressorFor returns the decompressor of a Content-Encoding, or nil if none is needed.
func decompressorFor(encoding string) (open decompressor, known bool) {
	switch strings.ToLower(strings.TrimSpace(encoding)) {
	case "", "identity":
		return nil, true
	case "gzip", "x-gzip":
		return openGzip, true
	case "deflate":
		return openDeflate, true
	case "br":
		return func(r *bufio.Reader) (io.Reader, error) { return brotli.NewReader(r), nil }, true
	case "zstd":
		return func(r *bufio.Reader) (io.Reader, error) {
			return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxZstdWindow))
		}, true
	}
	return nil, false
}

// openDeflate takes the zlib format that HTTP specifies, and the bare one that some servers send.
func openDeflate(r *bufio.Reader) (io.Reader, error) {
	if h, _ := r.Peek(2); len(h) == 2 && h[0]&0x0f == 8 && (int(h[0])<<8|int(h[1]))%31 == 0 {
		return zlib.NewReader(r)
	}
	return flate.NewReader(r), nil
}

func openGzip(r *bufio.Reader) (io.Reader, error) { return &gzipMembers{source: r}, nil }

// gzipMembers reads a series of gzip members. A gzip.Reader alone would hold back the end of each
// until the next begins.
type gzipMembers struct {
	source   *bufio.Reader
	member   gzip.Reader
	inMember bool
}

func (g *gzipMembers) Read(p []byte) (int, error) {
	if !g.inMember {
		if err := g.member.Reset(g.source); err != nil {
			return 0, err
		}
		g.member.Multistream(false)
	}
	n, err := g.member.Read(p)
	if g.inMember = !errors.Is(err, io.EOF); !g.inMember {
		err = nil
	}
	return n, err
}

// decompression runs a decompressor, which pulls its input, on chunks that are pushed. It runs as a
// coroutine that pauses whenever the input is used up.
type decompression struct {
	input []byte
	// room is how many more bytes the current chunk may decompress to.
	room int
	err  error
	// pause returns from resume. It reports false once stop has been called.
	pause  func(struct{}) bool
	resume func() (struct{}, bool)
	// stop ends the input, passes on what the decompressor still holds, and frees the coroutine.
	stop func()
}

// decompress passes what the written chunks decompress to, piece by piece, to emit.
func decompress(open decompressor, emit func([]byte)) *decompression {
	d := new(decompression)
	d.resume, d.stop = iter.Pull(func(pause func(struct{}) bool) {
		d.pause = pause
		r, err := open(bufio.NewReaderSize(d, 512))
		for buf := make([]byte, 4096); err == nil; {
			var n int
			n, err = r.Read(buf)
			if d.room -= n; d.room < 0 {
				n, err = 0, errChunkGrowth
			}
			emit(buf[:n])
		}
		if !errors.Is(err, io.EOF) {
			d.err = err
		}
	})
	return d
}

func (d *decompression) write(chunk []byte) {
	d.input, d.room = chunk, maxChunkGrowth
	d.resume()
	d.input = nil
}

// Read is the decompressor's source.
func (d *decompression) Read(p []byte) (int, error) {
	for len(d.input) == 0 {
		if !d.pause(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(p, d.input)
	d.input = d.input[n:]
	return n, nil
}

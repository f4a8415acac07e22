// Package capped bounds what is read from another program. Unlike io.LimitReader it fails
// at the limit, so that a part never passes for the whole.
package capped

import (
	"errors"
	"fmt"
	"io"
	"net/http"
)

const (
	// Reply is the usual limit. Decoding that much takes up to four times the memory.
	Reply = 64 << 20
	// reason is what is kept of the body of an HTTP error.
	reason = 4 << 10
)

// ErrTooLarge is matched when a reply passed a limit.
var ErrTooLarge = errors.New("the reply is too large")

// Reader fails once more than its limit has been read.
type Reader struct {
	source      io.Reader
	limit, left int64
}

// NewReader takes a limit of whole MiB.
func NewReader(source io.Reader, limit int64) *Reader { return &Reader{source, limit, limit} }

// Renew allows the limit once more, for the next part of a stream.
func (r *Reader) Renew() { r.left = r.limit }

func (r *Reader) Read(buffer []byte) (int, error) {
	n, err := r.source.Read(buffer[:min(int64(len(buffer)), r.left+1)])
	if r.left -= int64(n); r.left < 0 {
		return 0, fmt.Errorf("%w: it is larger than %d MiB", ErrTooLarge, r.limit>>20)
	}
	return n, err
}

// Body limits a response's body. That of an error is cut short instead, since its status says enough.
func Body(response *http.Response, limit int64) {
	var reader io.Reader = NewReader(response.Body, limit)
	if response.StatusCode >= http.StatusMultipleChoices {
		reader = io.LimitReader(response.Body, reason)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{reader, response.Body}
}

// Transport limits each response to Reply.
type Transport struct{ http.RoundTripper }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.RoundTripper.RoundTrip(request)
	if err == nil {
		Body(response, Reply)
	}
	return response, err
}

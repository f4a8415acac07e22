package allocwatch

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	"github.com/drainhold/drainhold/internal/bootclock"
)

const (
	// limitPause is the least wait after a refusal. Jitter adds up to twice as much.
	limitPause = 100 * time.Millisecond
	// limitEcho is how long after a refusal a cut connection is put down to the limit.
	limitEcho = 5 * time.Second

	shortestWait = time.Second
	waitPerAge   = 4
)

// waitSince is how long a query may block for a watcher that began then. Nomad counts the connection
// until the wait is over, even if the caller has gone. So many short watchers must not ask for long waits.
func waitSince(began time.Time, longest time.Duration) time.Duration {
	return min(max(waitPerAge*time.Since(began), shortestWait), longest)
}

// pastLimit repeats a request for as long as Nomad's limit on connections turns it away.
func (c *Client) pastLimit(ctx context.Context, request func() error) (limited bool, err error) {
	for {
		if err = request(); !c.turnedAway(err) {
			return limited && err != nil && ctx.Err() != nil, err
		}
		limited = true
		if bootclock.Sleep(ctx, limitPause+rand.N(2*limitPause)) != nil { //nolint:gosec // Jitter needs no secrecy.
			return true, err
		}
	}
}

// turnedAway knows that Nomad sends its 429 without reading the request, and only
// ten times a second. So a refusal may also show as a cut connection, after which
// only a read is safe to repeat.
func (c *Client) turnedAway(err error) bool {
	if statusOf(err) == http.StatusTooManyRequests {
		c.limitedAt.Store(new(time.Now()))
		return true
	}
	failed, ok := errors.AsType[*url.Error](err)
	if !ok || failed.Op != "Get" {
		return false
	}
	// This is all that net/http says of a reply that came before its request.
	if strings.Contains(err.Error(), "readLoopPeekFailLocked") {
		return true
	}
	cut := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || strings.Contains(err.Error(), "server closed idle connection")
	last := c.limitedAt.Load()
	return cut && last != nil && time.Since(*last) < limitEcho
}

package notices

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drainhold/drainhold/drain"
	"github.com/drainhold/drainhold/internal/life"
	"github.com/drainhold/drainhold/internal/port"
)

type feeds struct {
	port.Cloud
	list []port.Feed
}

func (f feeds) Feeds() []port.Feed { return f.list }

func TestABrokenFeedIsNotHeardAndHidesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var throttled, heard atomic.Int32
		feed := func(name string, read func(context.Context) ([]life.Notice, error)) port.Feed {
			return port.Feed{Name: name, Every: time.Second, Read: read}
		}
		cloud := feeds{list: []port.Feed{
			feed("throttled", func(context.Context) ([]life.Notice, error) { throttled.Add(1); return nil, errors.New("429 \x1b[2J") }),
			feed("hung", func(ctx context.Context) ([]life.Notice, error) { <-ctx.Done(); return nil, ctx.Err() }),
			feed("flooded", func(context.Context) ([]life.Notice, error) { return make([]life.Notice, 1000), nil }),
			feed("good", func(context.Context) ([]life.Notice, error) {
				return []life.Notice{{Detail: "\x1b[2J" + strings.Repeat("x", 1000)}, {Detail: "twice"}}, nil
			}),
		}}
		w := New(cloud, func() drain.Instant { return drain.Instant(time.Now().UnixNano()) }, func(feed string, _ drain.Instant, listed []life.Notice) {
			if heard.Add(1); feed != "good" || len(listed) != 1 || len(listed[0].Detail) > 100 || strings.Contains(listed[0].Detail, "\x1b") {
				t.Errorf("heard %+v of %s", listed, feed)
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Minute, cancel)
		w.Run(ctx, func() {})
		if heard.Load() < 59 || throttled.Load() > 15 {
			t.Errorf("in a minute the good feed was heard %d times, and the throttled one asked %d times", heard.Load(), throttled.Load())
		}
		if err := w.Trouble(); err == nil || !strings.Contains(err.Error(), `throttled, so a notice could be missed: 429 \x1b`) {
			t.Errorf("the trouble is %q", err)
		}
	})
}

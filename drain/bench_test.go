package drain_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/drainhold/drainhold/drain"
)

// BenchmarkDrain runs whole drains, the model included. The cost of a step for
// each allocation should not grow with their number.
func BenchmarkDrain(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			steps := 0
			for b.Loop() {
				w := newWorld()
				for i := range count / 5 {
					j := newJob(fmt.Sprint("job", i), drain.Service)
					j.spec.NomadServices, j.spec.MaxParallel = true, 3
					if i%10 == 0 {
						j.spec.Type, j.spec.Priority = drain.System, 10+i%20
					}
					w.submit(j, 5, 0)
				}
				w.startAgent()
				w.drainToVerdict(drain.Request{Deadline: time.Minute})
				if w.broken != "" || !w.state.Verdict.Clear {
					b.Fatalf("not clear: %s", w.broken)
				}
				steps += w.steps
			}
			perStep := float64(b.Elapsed().Nanoseconds()) / float64(steps)
			b.ReportMetric(float64(steps)/float64(b.N), "steps/op")
			b.ReportMetric(perStep, "ns/step")
			b.ReportMetric(perStep/float64(count), "ns/step/alloc")
		})
	}
}

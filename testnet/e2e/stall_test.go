//go:build linux

package e2e

import (
	"crypto/sha256"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/worker"
	"github.com/peergrid/peergrid/overlay"
)

func TestAWorkerThatStalls(t *testing.T) {
	t.Parallel()
	hash := sha256.Sum256(nil)
	for name, answer := range map[string]func(*rogue, *wire.Attempt) *wire.FromWorker{
		"before it starts its tasks, and sends results for others": func(_ *rogue, id *wire.Attempt) *wire.FromWorker {
			other := &wire.Attempt{Job: id.Job, Task: id.Task, Number: -1}
			return &wire.FromWorker{Results: slices.Repeat([]*wire.Result{{Attempt: other, Outcome: wire.Outcome_OUTCOME_DONE}}, 20_000)}
		},
		"when its outputs are fetched": func(r *rogue, id *wire.Attempt) *wire.FromWorker {
			return &wire.FromWorker{Results: []*wire.Result{{
				Attempt: id, Outcome: wire.Outcome_OUTCOME_DONE, Stdout: &wire.Blob{Hash: hash[:], Size: 1 << 20}, Grant: r.Grant(r.to.Peer(), "outputs", patience),
			}}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRogue(newNetwork(t))
			var given atomic.Bool
			r.Handle("/peergrid/blob/1", func(*overlay.Stream) { <-r.ctx.Done() })
			r.Handle(worker.LinkProtocol, func(s *overlay.Stream) {
				link := s.Link()
				defer link.Close()
				link.Send(&wire.FromWorker{Holding: &wire.Holding{Name: "rogue", Sandbox: "landlock"}})
				for msg := new(wire.FromOwner); link.Recv(msg) == nil; {
					for _, as := range msg.Assignments {
						given.Store(true)
						for _, task := range as.Tasks {
							link.Send(answer(r, &wire.Attempt{Job: as.Job, Round: as.Round, Task: task.Position, Number: task.Attempt}))
						}
					}
				}
			})
			r.register(deaf).Send(&wire.FromMember{Ad: r.ad(64), Load: new(wire.Load)})
			await(t, "the rogue is listed", func() bool { return strings.Contains(r.boss.run("find", "cpus == 64"), "rogue") })
			r.outlast(300, 45*time.Second)
			if !given.Load() {
				t.Error("the rogue was given no task")
			}
		})
	}
}

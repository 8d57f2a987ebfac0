//go:build linux

package e2e

import "testing"

func TestWhatARetryRanElsewhereIsNotReused(t *testing.T) {
	n := newNetwork(t)
	a := n.up("a", "--cpus", "2")
	n.write("flow.yaml", `steps: {s: {shell: test $OMP_NUM_THREADS = 2}}`)
	first := a.submitFlow()
	a.run("retry", first, "--cpus", "2")
	a.run("wait", first)
	a.wantSteps(a.submitFlow(), "failed", "s failed 0/1")

	// More time changes nothing in a result.
	n.write("flow.yaml", `steps: {s: {shell: 'test {attempt} = 2'}}`)
	first = a.submitFlow()
	a.run("retry", first, "--timeout", "1h")
	a.run("wait", first)
	a.wantSteps(a.submitFlow(), "done", "s done 1/1 reused 1")
}

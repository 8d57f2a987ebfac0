// Attacks plays the scenarios beside it with every share of bad nodes and rate of lying, under our policy and BOINC's.
// It prints a table in Markdown, and fails if a target is missed.
package main

import (
	"context"
	"embed"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/peergrid/peergrid/testnet/scenario"
	"github.com/peergrid/peergrid/testnet/sim"
)

//go:embed *.yaml
var files embed.FS

const workers = 200

// cell is one row of the table.
type cell struct {
	attack      string
	share, rate float64
}

// outcome is the sum over the seeds.
type outcome struct{ tasks, wrong, runs, retracted, honest, shutOut, rounds float64 }

func (o outcome) extra() float64 { return o.runs/o.tasks - 1 }

func (c cell) play(policy string, first, seeds uint64) (sum outcome, err error) {
	source, err := files.ReadFile(c.attack + ".yaml")
	if err != nil {
		return sum, err
	}
	s, err := scenario.Parse(c.attack+".yaml", source)
	if err != nil {
		return sum, err
	}
	bad, honest := s.Machines[2:], &s.Machines[1]
	for i := range bad {
		if bad[i].Count = int(math.Round(workers * c.share / float64(len(bad)))); bad[i].Lies.Results > 0 {
			bad[i].Lies.Results = c.rate
		}
	}
	if honest.Count = workers - bad[0].Count*len(bad); c.share == 0 {
		s.Machines = s.Machines[:2]
	}
	p, err := s.Policy(policy)
	if err != nil {
		return sum, err
	}
	for seed := first; seed < first+seeds; seed++ {
		plan, err := s.Plan(p, seed)
		if err != nil {
			return sum, err
		}
		r, err := sim.Run(context.Background(), plan)
		if err != nil {
			return sum, err
		} else if r.Done != r.Tasks {
			return sum, fmt.Errorf("%+v, %s, seed %d: %d of %d tasks done", c, policy, seed, r.Done, r.Tasks)
		}
		sum = outcome{
			sum.tasks + float64(r.Tasks), sum.wrong + float64(r.Wrong), sum.runs + float64(r.Runs), sum.retracted + float64(r.Retracted),
			sum.honest + float64(honest.Count), sum.shutOut + float64(r.ShutOut), sum.rounds + r.Elapsed,
		}
	}
	return sum, nil
}

// misses lists the targets that a row misses. There are none for cheats that lie on one task in a hundred.
func (c cell) misses(ours, boinc outcome) (list []string) {
	miss := func(missed bool, what string) {
		if missed {
			list = append(list, what)
		}
	}
	miss(ours.shutOut >= 0.01*ours.honest, "shut out")
	miss(c.share == 0 && ours.extra() >= 0.05, "5% work")
	if c.rate >= 0.1 {
		miss(ours.wrong > boinc.wrong/2, "half")
		miss(c.attack != "fresh" && ours.extra() > boinc.extra()+0.05, "work")
	}
	if c == (cell{"lone", 0.3, 0.1}) || c == (cell{"colluding", 0.5, 1}) {
		miss(ours.wrong > 0.001*ours.tasks, "0.1% wrong")
		miss(ours.extra() > 0.15, "15% work")
	}
	return list
}

func numbers(text string) (list []float64) {
	for word := range strings.SplitSeq(text, ",") {
		n, err := strconv.ParseFloat(word, 64)
		if err != nil || !(n > 0 && n <= 1) {
			log.Fatalf("%q is not a number above 0 and at most 1", word)
		}
		list = append(list, n)
	}
	return list
}

func main() {
	attacks := flag.String("attacks", "none,lone,colluding,turncoats,spies,slander,fresh,super-peer", "the scenarios to play")
	shares, rates := flag.String("shares", "0.1,0.3,0.5", "the shares of bad nodes"), flag.String("rates", "1,0.1,0.01", "the shares of tasks that they lie on")
	first, seeds := flag.Uint64("seed", 1, "the first seed"), flag.Uint64("seeds", 10, "how many seeds")
	flag.Parse()
	log.SetFlags(0)
	debug.SetGCPercent(400)
	var cells []cell
	for attack := range strings.SplitSeq(*attacks, ",") {
		if attack == "none" {
			cells = append(cells, cell{"lone", 0, 0})
			continue
		}
		for _, rate := range numbers(*rates) {
			for _, share := range numbers(*shares) {
				cells = append(cells, cell{attack, share, rate})
			}
		}
	}
	fmt.Println("| Attack | Bad nodes | Lie on | Wrong | BOINC's | Extra work | BOINC's | Retracted | Shut out | Time | Missed |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|")
	played, status := map[cell]outcome{}, 0
	for _, c := range cells {
		// BOINC's rule hears no gossip and shuts nobody out, so to it these are lone cheats.
		same, name := c, c.attack
		if slices.Contains([]string{"slander", "fresh"}, c.attack) {
			same.attack = "lone"
		} else if c.share == 0 {
			name = "none"
		}
		ours, err := c.play("ours", *first, *seeds)
		if _, ok := played[same]; !ok && err == nil {
			played[same], err = same.play("boinc", *first, *seeds)
		}
		if err != nil {
			log.Fatal(err)
		}
		boinc, n := played[same], float64(*seeds)
		missed := c.misses(ours, boinc)
		if len(missed) > 0 {
			status = 1
		}
		fmt.Printf("| %s | %g%% | %g%% | %.1f | %.1f | %.1f%% | %.1f%% | %.0f | %.1f%% | %.2f | %s |\n", name, 100*c.share, 100*c.rate,
			ours.wrong/n, boinc.wrong/n, 100*ours.extra(), 100*boinc.extra(), ours.retracted/n, 100*ours.shutOut/ours.honest,
			ours.rounds/boinc.rounds, strings.Join(missed, ", "))
	}
	os.Exit(status)
}

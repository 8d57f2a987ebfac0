package trust

import "slices"

// Rank is how far a node is believed when it runs a task that another has run.
type Rank int

// The ranks, lowest first.
const (
	// Related is a guest that may be the same person as the first: it has the same address, or the same invite and no record.
	Related Rank = iota
	// Unrelated is a guest with no record that came in by another invite.
	Unrelated
	// Proven is a guest that has passed its checks.
	Proven
	// Member is a member, or a node that the user has pinned.
	Member
)

// Vote is one run of a task.
type Vote[ID comparable] struct {
	Worker ID
	Rank   Rank
	// Digest is the same for the same result, and for all failures.
	Digest [32]byte
	Failed bool
	// Mixed says that another guest did part of the work. Such a vote is Related, and nobody's credit or blame.
	Mixed bool
}

// Rule is what a task's votes must come to.
type Rule struct {
	// Copies is the least number of nodes that run it.
	Copies int
	// Want is the least rank of the node that confirms the first vote, and Best the highest rank that can be had.
	Want, Best Rank
	// Last says that no further node can be had.
	Last bool
}

// Verdict is what a task's votes show.
type Verdict struct {
	Decided bool
	// Until it is, Need is the least rank of the next node to run the task. Again says that a dispute cannot do without
	// that run, and that a member that has had one may make it.
	Need  Rank
	Again bool

	// Winner is the vote whose result counts.
	Winner int
	// Proof says that the other results were forged: trusted runs agree, on more than one node.
	Proof bool
	// Irreproducible says that the results differ, and that it may be nobody's fault. Split says that it is the task's:
	// members disagree. Unsettled says that no trusted node stands behind the winner.
	Irreproducible, Split, Unsettled bool
}

// maxNodes is how many nodes run a task, none agreeing with another, before it is taken to differ from node to node.
const maxNodes = 4

// workers counts the nodes behind the votes that match.
func workers[ID comparable](votes []Vote[ID], match func(Vote[ID]) bool) (n int) {
	for i, v := range votes {
		if match(v) && !slices.ContainsFunc(votes[:i], func(earlier Vote[ID]) bool { return earlier.Worker == v.Worker && match(earlier) }) {
			n++
		}
	}
	return n
}

func judge[ID comparable](votes []Vote[ID], rule Rule) Verdict {
	first, nodes := votes[0], workers(votes, func(Vote[ID]) bool { return true })
	if slices.ContainsFunc(votes, func(v Vote[ID]) bool { return v.Digest != first.Digest }) {
		return dispute(votes, rule, nodes)
	}
	want := min(rule.Want, rule.Best)
	switch {
	case !slices.ContainsFunc(votes, func(v Vote[ID]) bool { return v.Rank == Member || v.Worker != first.Worker && v.Rank >= want }):
		return Verdict{Need: want}
	case nodes < max(2, rule.Copies):
		return Verdict{Need: Related}
	}
	return Verdict{Decided: true, Winner: leader(votes, Related)}
}

// leader is the best vote of at least a rank: a success, then that which most such nodes agree with, then the highest ranked.
// It is -1 if there is none.
func leader[ID comparable](votes []Vote[ID], least Rank) int {
	best, most := -1, 0
	for i, v := range votes {
		score := 4*workers(votes, func(other Vote[ID]) bool { return other.Rank >= least && other.Digest == v.Digest }) + int(v.Rank)
		if !v.Failed {
			score += 4 * len(votes)
		}
		if v.Rank >= least && score > most {
			best, most = i, score
		}
	}
	return best
}

// dispute settles votes that differ. Only the judges, those of the best rank, decide which result counts. It takes two
// of their runs to show that a task gives one result, and two nodes to show that it does so everywhere.
func dispute[ID comparable](votes []Vote[ID], rule Rule, nodes int) Verdict {
	least := rule.Best
	if slices.ContainsFunc(votes, func(v Vote[ID]) bool { return v.Rank == Member }) {
		least = Member
	}
	more, winner := Verdict{Need: rule.Best, Again: true}, leader(votes, least)
	if winner < 0 {
		if !rule.Last {
			return more
		}
		return Verdict{Decided: true, Winner: leader(votes, Related), Irreproducible: true, Unsettled: true}
	}
	won, runs, against := votes[winner], 0, 0
	for _, v := range votes {
		if v.Rank >= least && v.Digest == won.Digest {
			runs++
		} else if v.Rank >= least && !v.Failed {
			against++
		}
	}
	agree := workers(votes, func(v Vote[ID]) bool { return v.Digest == won.Digest })
	decided := Verdict{Decided: true, Winner: winner}
	if least < Member {
		switch {
		case runs >= 2 && runs > against && (nodes >= rule.Copies || rule.Last):
			decided.Proof = least == Proven
		case nodes <= max(maxNodes, rule.Copies) && !rule.Last:
			return more
		default:
			decided.Irreproducible, decided.Unsettled = true, least < Proven
		}
		return decided
	}
	judges := workers(votes, func(v Vote[ID]) bool { return v.Rank == Member })
	switch {
	case rule.Best == Member && runs+against < 2 && judges < 2:
		return more
	case rule.Last:
	case against > 0 && runs == 1 && against == judges-1 && judges < maxNodes:
		// Each member has its own result so far. Another may make a majority.
		return Verdict{Need: Member}
	case nodes < rule.Copies || against == 0 && agree < 2 && nodes < maxNodes:
		return Verdict{Need: Related}
	}
	decided.Split, decided.Irreproducible = against > 0, against > 0 || agree < 2
	decided.Proof = !decided.Irreproducible && runs >= 2
	return decided
}

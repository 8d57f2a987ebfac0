package main

import (
	"cmp"
	"context"
	"maps"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/discovery/adfile"
	"github.com/peergrid/peergrid/discovery/gang"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/node/api"
)

// loadAds gives a file's ads by name, which is the order of those that rank alike.
func (f *finder) loadAds() ([]discovery.Candidate, error) {
	file := os.Stdin
	if f.ads != "-" {
		var err error
		if file, err = os.Open(f.ads); err != nil {
			return nil, exitError{exitUsage, err}
		}
		defer file.Close()
	}
	ads, err := adfile.Read(file, f.ontology)
	if err != nil {
		return nil, usageError("%s: %w", file.Name(), err)
	}
	slices.SortStableFunc(ads, func(a, b discovery.Candidate) int { return cmp.Compare(a.Ad.Name, b.Ad.Name) })
	return ads, nil
}

func fileNode(c discovery.Candidate, rank float64) shownNode {
	n := maps.Clone(c.Given)
	n["rank"] = rank
	return shownNode{values: n}
}

func millisecondsSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

func (f *finder) searchFile(context.Context) (*found, error) {
	needs := &wire.Needs{Require: f.request.Require, Rank: f.request.Rank, Ontology: f.request.Ontology}
	if f.draft.Gang != nil {
		return f.searchFileForSets(needs)
	}
	query, err := discovery.Compile(needs)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	ads, err := f.loadAds()
	if err != nil {
		return nil, err
	}
	index := discovery.Fixed(ads)
	runtime.GC() // Loading has left garbage, and collecting that is no part of matching.
	start := time.Now()
	count, matches := index.Search(query, discovery.Asker{}, cmp.Or(int(f.request.Limit), len(ads)))
	answer := &found{Found: &apiv1.Found{Matches: int32(count), MatchMs: millisecondsSince(start)}}
	for _, m := range matches {
		n := fileNode(m.Candidate, m.Rank)
		n.values["match"], answer.nodes = query.Degree(m.Candidate).String(), append(answer.nodes, n)
	}
	if count == 0 || f.request.Why {
		answer.Why = api.Explain(&wire.Searched{Nodes: int32(len(ads)), Matches: int32(count), Analysis: index.Analyse(query, discovery.Asker{})})
	}
	return answer, nil
}

func (f *finder) searchFileForSets(needs *wire.Needs) (*found, error) {
	request, err := gang.Compile(f.draft.Gang, needs)
	if err != nil {
		return nil, exitError{exitUsage, err}
	}
	if request.Search().Trips {
		return nil, usageError("latency() needs the round trips that a live network measures, and a file of ads has none; try same(site)")
	}
	ads, err := f.loadAds()
	if err != nil {
		return nil, err
	}
	var pool gang.Pool
	for _, c := range ads {
		pool.Nodes = append(pool.Nodes, gang.Node{Candidate: c, Free: c.Ad.Lends})
	}
	start := time.Now()
	placements, none := request.Sets(pool, max(1, int(f.request.Limit)))
	answer := &found{Found: &apiv1.Found{Matches: int32(len(placements)), MatchMs: millisecondsSince(start)}}
	if none != nil {
		answer.Why = &apiv1.Explanation{Summary: none.Error()}
	}
	for _, placement := range placements {
		set := shownSet{Rank: placement.Rank()}
		for _, m := range placement {
			set.Members = append(set.Members, shownSeat{request.Parts[m.Part].Name, fileNode(ads[m.Node], m.Rank)})
		}
		answer.sets = append(answer.sets, set)
	}
	return answer, nil
}

package knapsack

import (
	"math"
	"slices"
	"testing"
)

// FuzzSolve holds that an answer fits, and that the best lies between it and its bound. Each item is three bytes.
func FuzzSolve(f *testing.F) {
	f.Add(10.0, 8.0, 1.0, []byte{0, 0, 0, 5, 4, 4, 9, 9, 1, 0, 0, 0, 7, 3, 6, 2, 1, 1})
	f.Add(math.Inf(1), 3.0, 1e9, []byte{1, 1, 1, 2, 2, 2, 3, 3, 3, 255, 0, 1})
	f.Fuzz(func(t *testing.T, first, second, unit float64, items []byte) {
		if unit = math.Abs(unit); unit < 1e-9 {
			return
		}
		p := Problem{Capacity: []float64{math.Floor(first), math.Floor(second)}}
		for group := range slices.Chunk(items[:min(len(items)/3*3, 54)], 9) {
			var choices []Item
			for it := range slices.Chunk(group, 3) {
				choices = append(choices, Item{unit * float64(int8(it[0])), []float64{float64(it[1]), float64(it[2])}})
			}
			p.Groups = append(p.Groups, choices)
		}
		s, err := Solve(p, Budget{Iterations: 1000})
		if err != nil {
			return
		}
		value, fits := worth(p, s.Choice)
		if best, slack := bruteForce(p, nil), unit*1e-6; !fits || math.Abs(value-s.Value) > slack || best > s.Bound+slack {
			t.Fatalf("%+v gives %+v, and the best is %v", p, s, best)
		}
	})
}

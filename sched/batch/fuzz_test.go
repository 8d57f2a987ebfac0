package batch

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

// FuzzMatrix holds that a matrix which is read comes back the same once written plainly, and that every policy can plan it.
func FuzzMatrix(f *testing.F) {
	for _, seed := range []string{
		"2 3\n1.5 0 3\n4 inf 1250\n", "2 3 2\n1.5\n0\n3\n4\nInf\n1.25e3", "times\n2;3;\n1,5;0;3\n4;x;1250,000\n",
		"\"2\",\"2\"\r\n\"1,5\",\"0\" # a\r\n3,N/A", "3 2 1e18 1e-300 5e-324 2 7 7", "1000000000 1000000000\n1",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := ParseMatrix(text)
		if err != nil {
			return
		}
		var plain strings.Builder
		fmt.Fprintln(&plain, len(p.Classes), len(p.Ready))
		for _, c := range p.Classes {
			fmt.Fprintln(&plain, strings.Trim(fmt.Sprint(c.Seconds), "[]"))
		}
		if again, err := ParseMatrix(plain.String()); err != nil || !reflect.DeepEqual(again, p) {
			t.Fatalf("%q comes back as %v, %v", plain.String(), again, err)
		}
		bound := LowerBound(p)
		for name, policy := range Policies() {
			plan := policy(p, Budget{Iterations: 300})
			if len(plan.Placements) != len(p.Classes) || !(plan.Makespan < never && bound <= plan.Makespan*(1+1e-9)+1e-300) {
				t.Fatalf("%s gives %v, and the bound is %v", name, plan, bound)
			}
		}
	})
}

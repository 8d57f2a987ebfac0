package ontology

import (
	"strings"
	"testing"
)

func FuzzExtension(f *testing.F) {
	f.Add("classes:\n  nixos: {is: linux, also: [nix]}\n  beast: {is: [server, nixos]}\n")
	f.Add("classes: {a: {attribute: os}, b: {is: a}, c: {is: &x [a, b]}, d: {is: *x}}\ndisjoint: [[c, d]]\nrules: {big: cpus > 8}\nwords: {cpus: kerne}\n")
	f.Add("schemas:\n  mine: {when: Host, keys: {Ram: {to: memory, unit: 1MiB}}}\n")
	f.Fuzz(func(t *testing.T, text string) {
		o, err := Extended(text)
		if err != nil {
			return
		}
		for _, c := range o.classes {
			if o.Named(c.Name) != c || !c.IsA(c.root) || !c.root.IsRoot() || c.Excludes(c) {
				t.Fatalf("the class %q is unsound", c.Name)
			}
		}
		for _, shipped := range Shipped().classes {
			if c := o.Named(shipped.Name); !c.IsA(o.Named(shipped.root.Name)) {
				t.Fatalf("the class %q has left its tree", c.Name)
			}
		}
	})
}

// Each use of an alias would cost as much as the list.
func TestALongListOfNamesIsRefused(t *testing.T) {
	if _, err := Extended("words: {a: &x [" + strings.Repeat("w,", 5000) + "], b: *x}"); err == nil || !strings.Contains(err.Error(), "at most") {
		t.Errorf("got %v", err)
	}
}

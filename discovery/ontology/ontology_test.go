package ontology

import (
	"strings"
	"testing"
)

func TestDegrees(t *testing.T) {
	for _, c := range []struct {
		offer, want string
		degree      Degree
	}{
		{"linux", "linux", Exact}, {"X86_64", "amd64", Exact}, {"linux|ubuntu", "unix", MoreSpecific}, {"linux|ubuntu", "linux", MoreSpecific},
		{"CentOS9", "redhat-like", MoreSpecific}, {"amd64|x86_64-v4", "avx2", MoreSpecific}, {"NVIDIA A100-SXM4-40GB", "cuda", MoreSpecific},
		{"NVIDIA RTX A1000", "a100", Overlapping}, {"Some New Card", "gpu", MoreSpecific}, {"laptop", "pc", MoreSpecific},
		{"linux", "ubuntu", MoreGeneral}, {"amd64|x86-64-v3", "x86-64-v4", MoreGeneral}, {"amd64|x86-64-v2", "avx2", Overlapping},
		{"linux|centos", "debian-like", None}, {"windows", "unix", None}, {"arm64", "avx", None}, {"hpc", "lan-pool", None}, {"plan9", "unix", None}, {"", "gpu", None},
	} {
		if got := Shipped().Degree(c.offer, Shipped().Named(c.want)); got != c.degree {
			t.Errorf("%s for %s is %v, and not %v", c.offer, c.want, got, c.degree)
		}
	}
}

func TestAnExtensionAddsToWhatIsShipped(t *testing.T) {
	o, err := Extended("classes:\n  labos: {is: ubuntu}\n  linux: {also: penguin}\n  instrument: {attribute: labels.instrument}\n  sem: {is: instrument}\n")
	if err != nil {
		t.Fatal(err)
	}
	if !o.Named("labos").IsA(o.Named("penguin")) || !o.Named("labos").Excludes(o.Named("windows")) || o.Named("sem").Attribute != "labels.instrument" || Shipped().Named("labos") != nil {
		t.Error("the classes are not as the file says, or have got into the shipped ontology")
	}
	for text, want := range map[string]string{
		"classes: {a: {is: b}, b: {is: a}}": "its own ancestor",
		"classes: {a: {is: linxu}}":         `did you mean "linux"`,
		"classes: {a: {is: [linux, bsd]}}":  `"a" is both "bsd" and "linux"`,
		"classes: {a: {is: [linux, cuda]}}": "cannot be under both",
		"classes: {a: {also: x86_64}}":      "names both",
		"disjoint: [[linux, ubuntu]]":       "disjoint",
		"classes:\n  a: {parent: linux}":    `line 2: unknown key "parent"`,
		"rules: {'a b': cpus > 1}":          "letters, digits and hyphens",
		strings.Repeat("#", MaxExtension+1): "at most",
	} {
		if _, err := Extended(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

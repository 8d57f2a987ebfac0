package flow

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// The kinds of entry in the registry.
const ServiceKind, DataKind = "service", "data"

// Ref names entries of the registry, as [PROVIDER/]NAME[@VERSION].
type Ref struct {
	// Provider is a node's name or id. Version is one, or its first parts: 2 stands for 2.1.
	Provider, Name, Version string
}

// ParseRef reads a Ref.
func ParseRef(text string) (Ref, error) {
	var r Ref
	at := strings.LastIndex(text, "/")
	r.Provider = text[:max(at, 0)]
	var versioned bool
	if r.Name, r.Version, versioned = strings.Cut(text[at+1:], "@"); versioned {
		if err := CheckVersion(r.Version); err != nil {
			return r, err
		}
	}
	return r, CheckName(r.Name)
}

// CheckVersion reports what is wrong with a version.
func CheckVersion(text string) error {
	if !version.MatchString(text) {
		return fmt.Errorf("%.40q cannot be a version; write one such as 1 or 2.0.3", text)
	}
	return nil
}

// Allows tells whether a version is the one asked for, or one of those.
func (r Ref) Allows(version string) bool {
	return r.Version == "" || version == r.Version || strings.HasPrefix(version, r.Version+".")
}

// CompareVersions orders versions part by part, numbers by their size, and 2.0-beta before 2.0.
func CompareVersions(a, b string) int {
	a, suffixA, earlyA := strings.Cut(a, "-")
	b, suffixB, earlyB := strings.Cut(b, "-")
	switch order := compareParts(a, b); {
	case order != 0:
		return order
	case earlyA && !earlyB:
		return -1
	case earlyB && !earlyA:
		return 1
	}
	return compareParts(suffixA, suffixB)
}

var digits = regexp.MustCompile(`\d+`)

func sortable(part string) string {
	return digits.ReplaceAllStringFunc(part, func(number string) string { return fmt.Sprintf("%064s", number) })
}

func compareParts(a, b string) int {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	for i := range min(len(as), len(bs)) {
		if order := cmp.Compare(sortable(as[i]), sortable(bs[i])); order != 0 {
			return order
		}
	}
	return cmp.Compare(len(as), len(bs))
}

package peergrid_test

import (
	"os"
	"testing"

	"golang.org/x/tools/go/packages"
)

// Checking types costs far less than compiling. Between them and linux/amd64, these have each system and each architecture.
func TestOtherSystemsTypeCheck(t *testing.T) {
	for system, arch := range map[string]string{"darwin": "arm64", "windows": "amd64"} {
		loaded, err := packages.Load(&packages.Config{
			Mode: packages.NeedName | packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedSyntax,
			Env:  append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"),
		}, "./cmd/peergrid")
		if err != nil {
			t.Fatal(err)
		}
		packages.Visit(loaded, nil, func(p *packages.Package) {
			for _, err := range p.Errors {
				t.Errorf("%s/%s: %v", system, arch, err)
			}
		})
	}
}

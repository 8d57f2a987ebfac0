package ontology

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/peergrid/peergrid/job"
)

// File is the name of the network's own file in a node's directory.
const File = job.OntologyFile

// Load is the shipped ontology, extended by a file.
func Load(name string) (*Ontology, error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return nil, err
	}
	var o *Ontology
	text, err := job.DecodeText(data)
	if err == nil {
		o, err = Extended(text)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return o, nil
}

// Installed is the ontology of the node with the given directory.
func Installed(dir string) (*Ontology, error) {
	o, err := Load(filepath.Join(dir, File))
	if errors.Is(err, fs.ErrNotExist) {
		return Shipped(), nil
	}
	return o, err
}

package owner

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// A job's secrets lie in one plain file, so that the job survives a restart, and are overwritten when it ends.
// In Badger, deleted values stay on the disk until some later compaction.

func (s *Service) secretsFile(id string) string { return filepath.Join(s.dir, "secrets", id) }

// AddSecret takes a file for every task that no node is to keep.
func (sub *Submission) AddSecret(file *wire.File, content io.Reader, size int64) error {
	total := size
	for _, f := range sub.secrets {
		total += max(f.Blob.Size, 1024)
	}
	if err := file.Check(); err != nil || content == nil || size < 0 || total > wire.MaxSecrets {
		return &BadJobError{errors.Join(err, fmt.Errorf("secrets are plain files of at most %s together", job.Size(wire.MaxSecrets)))}
	}
	data := make([]byte, size)
	_, err := io.ReadFull(content, data)
	sum := sha256.Sum256(data)
	file.Blob, sub.secrets = &wire.Blob{Hash: sum[:], Size: size, Data: data}, append(sub.secrets, file)
	return err
}

func (sub *Submission) saveSecrets() error {
	name := sub.service.secretsFile(sub.Record.Id)
	if err := errors.Join(sub.mark(), os.MkdirAll(filepath.Dir(name), 0o700)); err != nil {
		return err
	}
	return overwrite(name, wire.Marshal(&wire.Terms{Secrets: sub.secrets}))
}

func overwrite(name string, data []byte) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return errors.Join(err, f.Sync(), f.Close())
}

func (s *Service) loadSecrets(id string) ([]*wire.File, error) {
	data, err := os.ReadFile(s.secretsFile(id))
	var terms wire.Terms
	err = errors.Join(err, proto.Unmarshal(data, &terms))
	return terms.Secrets, err
}

func (s *Service) wipeSecrets(id string) error {
	name := s.secretsFile(id)
	info, err := os.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return errors.Join(overwrite(name, make([]byte, info.Size())), os.Remove(name))
}

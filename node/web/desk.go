package web

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// A folder is searched for flows so deep, and through so many entries.
const maxDepth, maxEntries = 3, 5000

const maxFlowFile = 4 << 20

type desk struct{ *site }

func (d desk) LogOut(ctx context.Context, _ *emptypb.Empty) (*emptypb.Empty, error) {
	d.tokens.take(loginOf(ctx).token)
	return new(emptypb.Empty), nil
}

func (d desk) Ticket(_ context.Context, req *apiv1.TicketRequest) (*apiv1.TicketLink, error) {
	return &apiv1.TicketLink{Url: "/download/" + d.tickets.issue(req)}, nil
}

func flowName(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(path.Ext(name)))
}

// locate checks a flow's name and size, and gives where it is on this machine.
func locate(ctx context.Context, file *apiv1.FlowFile) (string, error) {
	if !filepath.IsLocal(file.GetPath()) || !flowName(file.Path) {
		return "", invalid(fmt.Errorf("%q is no name for a flow; give one below the console's folder, such as flow.yaml", file.GetPath()))
	}
	if len(file.Text) > maxFlowFile {
		return "", invalid(fmt.Errorf("a flow has at most %s", job.Size(maxFlowFile)))
	}
	return filepath.Join(loginOf(ctx).folder, file.Path), nil
}

func (desk) Folder(ctx context.Context, _ *emptypb.Empty) (*apiv1.FlowFolder, error) {
	folder := &apiv1.FlowFolder{Path: loginOf(ctx).folder}
	// Breadth first, so that the limit costs only the deepest files.
	for dirs, seen := []string{"."}, 0; len(dirs) > 0 && seen < maxEntries; dirs = dirs[1:] {
		entries, _ := os.ReadDir(filepath.Join(folder.Path, dirs[0])) // What cannot be listed is not offered.
		seen += len(entries)
		for _, entry := range entries {
			switch name := path.Join(dirs[0], entry.Name()); {
			case entry.Name()[0] == '.':
			case entry.IsDir() && strings.Count(name, "/") < maxDepth:
				dirs = append(dirs, name)
			case entry.Type().IsRegular() && flowName(name) && holdsFlow(filepath.Join(folder.Path, name), entry):
				folder.Flows = append(folder.Flows, name)
			}
		}
	}
	return folder, nil
}

func holdsFlow(name string, entry fs.DirEntry) bool {
	if info, err := entry.Info(); err != nil || info.Size() > maxFlowFile {
		return false
	}
	text, _ := job.ReadText("", name) // Without text it is no flow.
	root, err := job.ParseDocument(text)
	if err != nil || root == nil {
		return strings.Contains("\n"+text, "\nsteps:") // one to be mended
	}
	var keys []string
	for pair := range slices.Chunk(root.Content, 2) {
		keys = append(keys, job.Fold(pair[0].Value))
	}
	return slices.Contains(keys, "steps") && !slices.Contains(keys, "service")
}

// readFlow gives a file byte for byte if it is in UTF-8, so that saving it changes nothing.
func readFlow(root *os.Root, name string) (string, error) {
	info, err := root.Stat(name)
	if err != nil {
		return "", err
	}
	if !info.Mode().IsRegular() || info.Size() > maxFlowFile {
		return "", fmt.Errorf("%s is not a file of at most %s", name, job.Size(maxFlowFile))
	}
	data, err := root.ReadFile(name)
	if err != nil || utf8.Valid(data) {
		return string(data), err
	}
	return job.ReadText(root.Name(), name)
}

func openFolder(ctx context.Context, file *apiv1.FlowFile) (*os.Root, error) {
	if _, err := locate(ctx, file); err != nil {
		return nil, err
	}
	return os.OpenRoot(loginOf(ctx).folder)
}

func (desk) LoadFlow(ctx context.Context, req *apiv1.FlowFile) (*apiv1.FlowFile, error) {
	root, err := openFolder(ctx, req)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	text, err := readFlow(root, req.Path)
	return &apiv1.FlowFile{Path: req.Path, Text: text}, err
}

func (desk) SaveFlow(ctx context.Context, req *apiv1.SaveFlowRequest) (*emptypb.Empty, error) {
	root, err := openFolder(ctx, req.File)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	name, mode := req.File.Path, fs.FileMode(0o666)
	switch old, err := readFlow(root, name); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case old == req.File.Text:
		return new(emptypb.Empty), nil
	case req.Loaded == nil:
		return nil, connect.NewError(connect.CodeAlreadyExists, fmt.Errorf("%s exists; save under another name", name))
	case old != *req.Loaded:
		return nil, connect.NewError(connect.CodeAborted, fmt.Errorf("%s has changed since it was opened; save under another name, or open it again", name))
	}
	if info, err := root.Stat(name); err == nil {
		mode = info.Mode().Perm()
	}
	temp := path.Join(path.Dir(name), ".peergrid-"+rand.Text())
	file, err := root.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if bad, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, fmt.Errorf("cannot save %s: %w", name, bad.Err)
	} else if err != nil {
		return nil, err
	}
	_, err = file.WriteString(req.File.Text)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil {
		err = root.Rename(temp, name)
	}
	if err != nil {
		return nil, errors.Join(err, root.Remove(temp))
	}
	return new(emptypb.Empty), nil
}

// Package testnet runs whole networks on one machine, for trying a job and for tests.
package testnet

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/overlay"
)

// Local is a network of real nodes in this process, on loopback.
type Local struct {
	// Nodes starts with the founder.
	Nodes []*node.Node
}

// StartLocal starts a node for each configuration, in directories below dir, and returns once the first
// sees them all. A node that is given no name is called node1, node2 and so on.
func StartLocal(ctx context.Context, dir string, configs []node.Config) (_ *Local, err error) {
	l := &Local{Nodes: make([]*node.Node, len(configs))}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Close())
		}
	}()
	errs := make([]error, len(configs))
	start := func(i int, token string) {
		cfg, name := configs[i], fmt.Sprint("node", i+1)
		cfg.Dir, cfg.Join, cfg.Listen, cfg.AlwaysLend = filepath.Join(dir, name), token, "127.0.0.1:0", true
		if cfg.Name == "" {
			cfg.Name = name
		}
		l.Nodes[i], errs[i] = node.Start(ctx, cfg)
	}
	if start(0, ""); errs[0] != nil {
		return nil, errs[0]
	}
	first := l.Nodes[0].API()
	invitation, err := first.Invite(ctx, new(apiv1.InviteRequest))
	if err != nil {
		return nil, err
	}
	var joiners sync.WaitGroup
	for i := 1; i < len(configs); i++ {
		joiners.Go(func() { start(i, invitation.Token) })
	}
	joiners.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for pause := time.Duration(0); overlay.Sleep(ctx, pause); pause = 20 * time.Millisecond {
		if found, err := first.Find(ctx, &apiv1.FindRequest{Limit: 1}); err == nil && int(found.Matches) == len(configs) {
			return l, nil
		}
	}
	return nil, fmt.Errorf("the local network did not form: %w", ctx.Err())
}

// Close stops every node.
func (l *Local) Close() error {
	errs := make([]error, len(l.Nodes))
	var closers sync.WaitGroup
	for i, n := range l.Nodes {
		if n != nil {
			closers.Go(func() { errs[i] = n.Close() })
		}
	}
	closers.Wait()
	return errors.Join(errs...)
}

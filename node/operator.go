package node

import (
	"context"

	"github.com/peergrid/peergrid/internal/wire"
)

type operator struct{}

func (n *Node) openOperator(context.Context) error  { return nil }
func (n *Node) serveOperator(context.Context) error { return nil }
func (n *Node) ready(context.Context) error         { return nil }

const storeDir = "store"

func (n *Node) standAside(*wire.Ad) {}

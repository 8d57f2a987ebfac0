package node

import "context"

type operator struct{}

func (n *Node) openOperator(context.Context) error  { return nil }
func (n *Node) serveOperator(context.Context) error { return nil }
func (n *Node) ready(context.Context) error         { return nil }

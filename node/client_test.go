package node

import "github.com/peergrid/peergrid/client"

// Client reaches the node through its socket.
func (n *Node) Client() *client.Client { return client.New(n.Dir()) }

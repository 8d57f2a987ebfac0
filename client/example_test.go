package client_test

import (
	"context"
	"fmt"
	"os"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/testnet"
)

// This runs a task for each of two words, and prints their output in order.
func Example() {
	greet := func(ctx context.Context, c *client.Client) error {
		draft := &job.Draft{Spec: job.Spec{Command: []string{"echo", "hello", "{}"}}}
		if err := draft.Set("each", "word=grid,world"); err != nil {
			return err
		}
		submission, err := c.Prepare(draft, ".")
		if err != nil {
			return err
		}
		j, err := c.Submit(ctx, submission, client.SubmitOptions{})
		if err != nil {
			return err
		}
		_, err = c.Fetch(ctx, j.Id, client.FetchOptions{Follow: true, Stdout: os.Stdout})
		return err
	}

	// A throw-away node stands in for the one that client.New(client.DefaultDir()) would reach.
	dir, err := os.MkdirTemp("", "peergrid")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer os.RemoveAll(dir)
	network, err := testnet.StartLocal(context.Background(), dir, make([]node.Config, 1))
	if err != nil {
		fmt.Println(err)
		return
	}
	defer network.Close()

	if err := greet(context.Background(), client.New(network.Nodes[0].Dir())); err != nil {
		fmt.Println(err)
	}
	// Output:
	// hello grid
	// hello world
}

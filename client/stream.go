package client

import (
	"context"
	"iter"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
)

// Stream makes a streaming call, such as c.Operator.Events, and gives its messages. An error comes last.
// Leaving the loop ends the call at once.
func Stream[Request, Message any](
	ctx context.Context, call func(context.Context, *Request) (*connect.ServerStreamForClient[Message], error), request *Request,
) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := call(ctx, request)
		if err == nil {
			defer stream.Close()
			for stream.Receive() {
				if !yield(stream.Msg(), nil) {
					cancel() // or closing would wait for the rest of the stream
					return
				}
			}
			err = stream.Err()
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// EachTask visits a job's tasks in order, until visit fails. ref is its id, its name or "last".
func (c *Client) EachTask(ctx context.Context, ref string, visit func(*apiv1.Task) error) error {
	for batch, err := range Stream(ctx, c.Jobs.Tasks, &apiv1.JobRef{Job: ref}) {
		if err != nil {
			return err
		}
		for _, task := range batch.Tasks {
			if err := visit(task); err != nil {
				return err
			}
		}
	}
	return nil
}

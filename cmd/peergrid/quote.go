package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// showQuotes is a job's dry run: what would be sent, and how it would fare at each service level. That last part needs a node.
func (a *app) showQuotes(ctx context.Context, sub *client.Submission) error {
	spec, err := sub.Spec.Encode()
	if err != nil {
		return err
	}
	answer, err := a.client().Ledger.Quote(ctx, &apiv1.QuoteRequest{Spec: string(spec)})
	switch {
	case errors.Is(err, client.ErrNoNode):
		defer a.say("no node is running, so there are no quotes")
	case err != nil:
		return err
	case len(answer.Quotes) == 0:
		defer a.say("no node that is up can run the job")
	}
	if a.json {
		quotes := []any{}
		for _, q := range answer.GetQuotes() {
			quotes = append(quotes, object{
				{"qos", q.Qos}, {"finish", q.Finish}, {"cost", q.Cost}, {"success", q.Success}, {"availability", q.Availability}, {"met", q.Met}, {"nodes", q.Nodes},
			})
		}
		err = newEncoder(a.stdout).Encode(object{{"tasks", sub.Spec.Count()}, {"input_bytes", sub.Size}, {"job", sub.Spec}, {"quotes", quotes}})
	} else {
		err = a.printQuotes(sub, answer.GetQuotes())
	}
	if err == nil && answer.GetRefusal() != "" {
		err = errors.New("it would be refused: " + answer.Refusal)
	}
	return err
}

func (a *app) printQuotes(sub *client.Submission, quotes []*apiv1.Quote) error {
	_, err := fmt.Fprintf(a.stdout, "%s, with %s to send: %s\n", count(sub.Spec.Count(), "task"), job.Size(sub.Size), printable(sub.Spec.Summary()))
	if err != nil || len(quotes) == 0 {
		return err
	}
	if quotes[0].Finish == nil {
		defer a.say("give --estimate, the time that one task takes, to see the finish and the cost")
	}
	out := newTable(a.stdout, "QOS", "FINISH", "CREDITS", "SUCCESS", "AVAILABILITY", "MET", "NODES")
	for _, q := range quotes {
		var finish, cost string
		if q.Finish != nil {
			finish, cost = "in "+lasting(q.GetFinish()), credits(q.GetCost())
		}
		out.row(q.Qos, finish, cost, decimal(q.Success), decimal(q.Availability), yesNo(q.Met), some(q.Nodes))
	}
	return out.end()
}

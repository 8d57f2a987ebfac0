package node_test

import (
	"testing"

	"github.com/peergrid/peergrid/client"
	"github.com/peergrid/peergrid/job"
	"github.com/peergrid/peergrid/node"
	"github.com/peergrid/peergrid/node/sandbox"
)

func TestWorkForOneNodeEarnsFavourOnItsUsersOthers(t *testing.T) {
	if tier, why := sandbox.Probe(); tier == sandbox.None {
		t.Skip("nodes do not run each other's tasks without a sandbox:", why)
	}
	t.Parallel()
	desk := idleNode(t, node.Config{Name: "desk"}, nil)
	helper := idleNode(t, node.Config{Name: "helper"}, desk)
	if err := helper.Lend(t.Context(), node.Lending{CPUs: new(1), OnBattery: true}); err != nil {
		t.Fatal(err)
	}
	c := desk.Client()
	sub := try(c.Prepare(&job.Draft{Spec: job.Spec{Command: []string{"sleep", "0.01"}}}, t.TempDir()))(t)
	try(c.Submit(t.Context(), sub, client.SubmitOptions{}))(t)
	until(t, "the desk owes the helper", func() bool { return desk.Favour(helper.ID()) > 0 })

	// Both name the desk, which names only the laptop.
	kin := node.Lending{SameUser: []string{desk.ID().String()}}
	stranger := idleNode(t, node.Config{Name: "stranger", Lending: kin}, desk)
	laptop := idleNode(t, node.Config{Name: "laptop", Lending: kin}, desk)
	if err := desk.Lend(t.Context(), node.Lending{CPUs: new(0), SameUser: []string{laptop.ID().String()}}); err != nil {
		t.Fatal(err)
	}
	until(t, "the laptop favours the helper as the desk does", func() bool { return laptop.Favour(helper.ID()) == desk.Favour(helper.ID()) })
	if favour := stranger.Favour(helper.ID()); favour != 0 {
		t.Errorf("the stranger has been told of the desk's debts: its favour is %v", favour)
	}
}

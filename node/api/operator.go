package api

import (
	"github.com/peergrid/peergrid/client/apiv1"
)

// Operator is the controls for whoever looks after the node.
type Operator any

type operatorService struct {
	Parts
}

func newOperatorService(Parts) apiv1.OperatorServiceHandler {
	return apiv1.UnimplementedOperatorServiceHandler{}
}

package api

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/node/member"
	"github.com/peergrid/peergrid/node/owner"
	"github.com/peergrid/peergrid/overlay"
)

// errorCodes gives each of the parts' errors its code.
type errorCodes struct{}

func withCode(err error) error {
	var coded *connect.Error
	var bad *owner.BadJobError
	switch {
	case err == nil || errors.As(err, &coded):
		return err
	case errors.As(err, &bad):
		return connect.NewError(connect.CodeInvalidArgument, err)
	case errors.Is(err, owner.ErrStopping), errors.Is(err, context.Canceled), errors.Is(err, member.ErrNoGrid):
		return connect.NewError(connect.CodeUnavailable, err)
	case errors.Is(err, overlay.ErrNotAdmin):
		return connect.NewError(connect.CodePermissionDenied, err)
	case errors.Is(err, store.ErrDiskFull):
		return connect.NewError(connect.CodeResourceExhausted, err)
	}
	return connect.NewError(connect.CodeFailedPrecondition, err)
}

func invalid(err error) error { return connect.NewError(connect.CodeInvalidArgument, err) }

func (errorCodes) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
		res, err := next(ctx, req)
		return res, withCode(err)
	}
}

func (errorCodes) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error { return withCode(next(ctx, conn)) }
}

func (errorCodes) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

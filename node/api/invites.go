package api

import (
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/internal/store"
	"github.com/peergrid/peergrid/internal/wire"
)

const invitesKey = "invite/"

// noteInvite stores what is needed to list an invite and revoke it, which is not its token.
func (p Parts) noteInvite(i *apiv1.Invitation, public bool) error {
	note := &apiv1.Invite{Id: i.Id, Made: timestamppb.Now(), Expires: i.Expires, Public: public}
	return p.Store.Write(store.Op{Key: invitesKey + i.Id, Value: wire.Marshal(note)})
}

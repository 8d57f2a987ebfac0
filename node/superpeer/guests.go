package superpeer

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/discovery"
	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

// vet holds a member's message against its certificate, so that the core can believe what a card or an ad says of guests.
func (s *Service) vet(from peer.ID, msg *wire.FromMember) error {
	standing, _ := s.host.Standing(from)
	return vet(standing.Rights, msg)
}

func vet(rights admission.Rights, msg *wire.FromMember) error {
	if !rights.Guest {
		return nil
	}
	if !rights.MaySubmit {
		msg.Demand = nil
	}
	if msg.Card != nil {
		if card, err := wire.OpenCard(msg.Card); err != nil || card.Pin != wire.Pin_PIN_MEMBER || card.Keeper {
			return errors.New("a guest can neither lead nor keep jobs")
		}
	}
	if msg.Ad != nil {
		if ad, _, err := discovery.OpenAd(msg.Ad); err != nil || !ad.Guest {
			return errors.New("a guest's ad must say that it is one")
		}
	}
	return nil
}

package superpeer

import (
	"testing"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/overlay/admission"
)

func TestAGuestIsHeldToItsCertificate(t *testing.T) {
	key, guest := wire.GenerateKey(), admission.Rights{Guest: true}
	card := func(pin wire.Pin) *wire.Signed {
		return key.Sign(&wire.Card{Contact: &wire.Contact{Id: []byte(key.ID)}, Pin: pin})
	}
	ad := func(guest bool) *wire.Signed {
		return key.Sign(&wire.Ad{Name: "g", Speed: 1, Lends: &wire.Resources{Cpus: 1}, Guest: guest})
	}
	honest := &wire.FromMember{Card: card(wire.Pin_PIN_MEMBER), Ad: ad(true), Demand: new(wire.Demand)}
	if err := vet(guest, honest); err != nil || honest.Demand != nil {
		t.Errorf("got %v, and kept the demand %v", err, honest.Demand)
	}
	for _, msg := range []*wire.FromMember{{Card: card(wire.Pin_PIN_AUTO)}, {Card: card(wire.Pin_PIN_SUPER)}, {Ad: ad(false)}} {
		if vet(guest, msg) == nil || vet(admission.Rights{MaySubmit: true}, msg) != nil {
			t.Errorf("%v must pass from a member, and not from a guest", msg)
		}
	}
}

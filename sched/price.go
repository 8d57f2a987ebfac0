package sched

import (
	"math"
	"time"

	"github.com/peergrid/peergrid/job"
)

// DefaultFloor is the credits that an idle worker asks for an hour of a core, unless its volunteer says otherwise.
const DefaultFloor = 1.0

// Tariff is a worker's least price for an hour of a core, and the share of that which it adds for being busy.
type Tariff struct{ Floor, Surcharge float64 }

var firmness = map[string]float64{job.Controlled: 1.5, job.Guaranteed: 2}

// Price is the credits for an hour of a core at a service level, for work that starts after lead and lasts for length,
// in seconds. Today's load says less about later, and a promise not to evict costs more the longer it binds.
func (t Tariff) Price(qos string, lead, length float64) float64 {
	price := t.Floor * (1 + t.Surcharge*math.Exp(-lead/3600))
	if firm := firmness[qos]; firm > 0 {
		price *= firm * (1 + 0.1*math.Log2(1+math.Floor(length/3600)))
	}
	return price
}

// Pressure turns a worker's load into its surcharge, from 0 to 1. It follows slowly and in steps, and moves only once
// the load is a whole step away, so that work which moves off because of it does not bring it straight back down.
type Pressure struct {
	load      float64
	Surcharge float64
}

const pressureMemory, pressureStep = 5 * time.Minute, 0.125

// Observe takes the share of the cores that were busy for a time.
func (p *Pressure) Observe(busy float64, lasting time.Duration) {
	p.load = busy + (p.load-busy)*math.Exp(-float64(lasting)/float64(pressureMemory))
	if math.Abs(p.load-p.Surcharge) >= 0.9*pressureStep {
		p.Surcharge = math.Round(p.load/pressureStep) * pressureStep
	}
}

package discovery

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/internal/wire"
)

// MaxDemand bounds the weight of one owner's demand. The class that reaches it is the last to count.
const MaxDemand = 1024

// Weight is what a class costs a super-peer to compile and to match. It is 1 for all but long or costly expressions.
// The query is nil if the needs do not compile.
func Weight(needs *wire.Needs, q *Query) int {
	const bytes, steps = 16 << 10, 100
	weight := max(1, Size(needs)/bytes)
	if q != nil {
		weight = max(weight, int(q.Cost()/steps))
	}
	return weight
}

// Size is roughly the memory that the needs take once they are compiled. The time to compile them goes with it.
func Size(needs *wire.Needs) int {
	text := needs.GetRequire() + needs.GetRank()
	return 1024 + 8*proto.Size(needs) + compiledSize*min(len(text)+strings.Count(text, "suits")*expr.MaxLength/8, 2*expr.MaxLength)
}

// An expression takes about compiledSize bytes for each of its own. A memo holds up to maxMemo.
const compiledSize, maxMemo = 128, 64 << 20

// memo remembers what texts compile to, and starts afresh when it is full.
type memo[V any] struct {
	known map[string]V
	size  int
}

func (m *memo[V]) get(text string, compile func() (_ V, size int)) V {
	value, ok := m.known[text]
	if !ok {
		var size int
		value, size = compile()
		if m.size += size; m.known == nil || m.size > maxMemo {
			m.known, m.size = map[string]V{}, size
		}
		m.known[text] = value
	}
	return value
}

// Queries compiles each distinct request once. The zero value is ready; it is not for concurrent use.
type Queries struct{ memo[outcome] }

type outcome struct {
	query *Query
	err   error
}

// Compile is Compile with a memory.
func (qs *Queries) Compile(needs *wire.Needs) (*Query, error) {
	key := wire.Marshal(needs)
	if len(key) > maxNeeds {
		return Compile(needs) // It is refused, and not worth remembering.
	}
	c := qs.get(string(key), func() (c outcome, size int) {
		c.query, c.err = Compile(needs)
		return c, Size(needs)
	})
	return c.query, c.err
}

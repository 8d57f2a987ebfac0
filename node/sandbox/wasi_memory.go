package sandbox

import "github.com/tetratelabs/wazero/experimental"

// keptMemory is the most that is cleared for the next module. More is given back to the system.
const keptMemory = 256 << 10

// linearMemory is a module's memory, which is held to a limit, and grows in place where it can.
type linearMemory struct {
	limit, size uint64
	refused     bool
	reserved    []byte // nil where the system reserves none
	grown       []byte
}

func (m *linearMemory) Allocate(_, most uint64) experimental.LinearMemory {
	if most > uint64(len(m.reserved)) {
		unreserve(m.reserved)
		m.reserved = reserve(most)
	}
	m.grown = m.reserved[:0]
	return m
}

func (m *linearMemory) Reallocate(size uint64) []byte {
	if m.limit > 0 && size > m.limit {
		// wazero lets only growth fail.
		if m.refused = true; m.size > 0 {
			return nil
		}
	}
	if m.size = size; size <= uint64(cap(m.grown)) {
		m.grown = m.grown[:size]
	} else {
		m.grown = append(m.grown, make([]byte, size-uint64(len(m.grown)))...)
	}
	return m.grown
}

// reset makes it ready for another module.
func (m *linearMemory) reset() {
	if m.size > keptMemory {
		unreserve(m.reserved)
		m.reserved = nil
	}
	clear(m.reserved[:min(m.size, uint64(len(m.reserved)))])
	*m = linearMemory{reserved: m.reserved}
}

// Free does nothing, as a module that exits is closed while its code still runs.
func (*linearMemory) Free() {}

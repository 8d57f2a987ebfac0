package trust

// Level is how safe a task is with a node, in one owner's eyes. A task that demands a level runs on that or a higher one.
type Level int

// The levels.
const (
	// Low is any node, a new guest too.
	Low Level = iota + 1
	// Medium is a guest with a long clean record, or a member that cannot confine tasks.
	Medium
	// High is a member that confines tasks.
	High
	// Top is a member with such a record that hides tasks from each other.
	Top
)

// Trust below doubted makes a node's level Low, and from proven on its record is long and clean.
const doubted, proven = 0.4, 0.9

// LevelOf is the level of a node that is trusted so much, and has a sandbox of the tier named.
// The tier is the node's own claim, so a guest's counts for nothing.
func LevelOf(trust float64, sandbox string, guest bool) Level {
	switch {
	case !(trust >= doubted) || guest && trust < proven:
		return Low
	case guest || sandbox != "namespaces" && sandbox != "landlock":
		return Medium
	case trust < proven || sandbox != "namespaces":
		return High
	}
	return Top
}

// Unknown is the trust in a node of which nothing is known. A guest's is the least there is, so that a new identity gains nothing.
func Unknown(guest bool) float64 {
	if guest {
		return 0
	}
	return BaseRate
}

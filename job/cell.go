package job

import (
	"strconv"
	"strings"
)

// Cell keeps a spreadsheet from running text as a formula. A negative number is none.
func Cell(text string) string {
	rest := strings.TrimSpace(text)
	if _, notNumber := strconv.ParseFloat(rest, 64); notNumber != nil && rest != "" && strings.ContainsRune("=+-@", rune(rest[0])) {
		return "'" + text
	}
	return text
}

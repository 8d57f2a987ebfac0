package batch

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Limits on a problem that comes from a file.
const (
	MaxTasks    = 1_000_000
	MaxMachines = 10_000
	MaxTimes    = 20_000_000
	// MaxSeconds leaves room to add up, and to price, any number of times.
	MaxSeconds = 1e18
)

// CheckSize refuses a problem that is over the limits.
func CheckSize(tasks, machines int) error {
	if tasks > MaxTasks || machines > MaxMachines || tasks*machines > MaxTimes {
		return fmt.Errorf("%d tasks on %d machines is over the limit of %d tasks, %d machines, and %d for their product", tasks, machines, MaxTasks, MaxMachines, MaxTimes)
	}
	return nil
}

const headerHelp = "a matrix starts with a line such as `512 16`, the numbers of tasks and of machines"

var lineEndings = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ParseMatrix reads the numbers of tasks and of machines, and then the expected times, task by task.
// Each task becomes a class, and has a machine that is eligible for it.
func ParseMatrix(text string) (*Problem, error) {
	if strings.Contains(text, "\r") {
		text = lineEndings.Replace(text)
	}
	// Commas separate values or mark decimals. Only one of the two readings can give as many values as the header says.
	separating := &matrixReader{}
	p, err := separating.read(text)
	if err == nil || separating.headerHasComma || !strings.Contains(text, ",") {
		return p, err
	}
	decimal := &matrixReader{decimalCommas: true}
	if p, decimalErr := decimal.read(text); decimalErr == nil || decimal.counted || strings.Contains(text, ";") {
		return p, decimalErr
	}
	return nil, err
}

type matrixReader struct {
	decimalCommas bool

	tasks, machines int
	// header is the number of its line, or 0 until it is found.
	header         int
	headerHasComma bool
	times          []float64
	// rows are the lines that have values.
	rows []row
	// counted says that there were as many values as there should be.
	counted bool

	// point and comma are the first values with such a decimal mark, and sure says that some comma cannot group thousands.
	point, comma string
	sure         bool
}

type row struct{ line, values int32 }

func (r *matrixReader) read(text string) (*Problem, error) {
	var cells []string
	n := 0
	for line := range strings.Lines(text) {
		n++
		if at := strings.IndexByte(line, '#'); at >= 0 && !errorCell.MatchString(line[at:]) {
			line = line[:at]
		}
		var err error
		if cells, err = r.split(line, cells[:0]); r.header == 0 {
			cells, err = r.readHeader(n, line, cells)
		}
		if err == nil && len(cells) > 0 {
			err = r.readRow(n, cells)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", n, err)
		}
	}
	if err := r.checkShape(); err != nil {
		return nil, err
	}
	switch r.counted = true; {
	case r.comma != "" && r.point != "":
		return nil, fmt.Errorf("%s has a comma and %s a point; use one decimal mark, and no thousands separators", r.comma, r.point)
	case r.comma != "" && !r.sure:
		return nil, fmt.Errorf("the comma in %s may mark decimals or thousands; write a decimal point, and no thousands separators", r.comma)
	}
	p := &Problem{make([]Class, 0, r.tasks), make([]float64, r.machines)}
	for seconds := range slices.Chunk(r.times, r.machines) {
		if slices.Min(seconds) == never {
			return nil, fmt.Errorf("no machine is eligible for task %d (counting from 0)", len(p.Classes))
		}
		p.Classes = append(p.Classes, Class{1, seconds})
	}
	return p, nil
}

// split gives a line's cells, without the empty ones with which a spreadsheet pads its ends.
func (r *matrixReader) split(line string, cells []string) (_ []string, err error) {
	start, separators, quoted := -1, 0, false
	for i, c := range line {
		separator := !quoted && (c == ';' || c == '|' || c == ',' && !r.decimalCommas)
		if separator || c == '"' || !quoted && unicode.IsSpace(c) {
			if start >= 0 {
				cells, start, separators = append(cells, strings.TrimSpace(line[start:i])), -1, 0
			}
			if quoted = quoted != (c == '"'); separator {
				separators++
			}
		} else if start < 0 {
			if start = i; separators > 1 && len(cells) > 0 {
				err = errors.New("a cell is empty; write inf for a machine that is not eligible")
			}
		}
	}
	if start >= 0 {
		cells = append(cells, strings.TrimSpace(line[start:]))
	}
	return cells, err
}

// readHeader passes over titles, which do not start with two numbers. It gives the times that share the header's line.
func (r *matrixReader) readHeader(n int, line string, cells []string) ([]string, error) {
	numeric := func(cell string) bool {
		return cell != "" && strings.Trim(cell, "0123456789.,eE+-") == "" && strings.ContainsAny(cell, "0123456789")
	}
	if len(cells) < 2 || !numeric(cells[0]) || !numeric(cells[1]) {
		return nil, nil
	}
	var size [2]int
	for i := range size {
		x, err := strconv.ParseFloat(strings.Replace(cells[i], ",", ".", 1), 64)
		if err != nil || x < 1 || hasFraction(x) {
			return nil, fmt.Errorf("%.20s is not a count of 1 or more; %s", cells[i], headerHelp)
		}
		size[i] = int(min(x, math.MaxInt32))
	}
	r.tasks, r.machines, r.header, r.headerHasComma = size[0], size[1], n, !r.decimalCommas && strings.Contains(line, ",")
	if err := CheckSize(r.tasks, r.machines); err != nil {
		return nil, fmt.Errorf("%w; %s", err, headerHelp)
	}
	// The published benchmarks have a third number, for the kind of matrix.
	if len(cells) == 3 && r.tasks*r.machines > 1 && slices.Contains([]string{"0", "1", "2"}, cells[2]) {
		return nil, nil
	}
	return cells[2:], nil
}

func (r *matrixReader) readRow(n int, cells []string) error {
	if len(r.times)+len(cells) > MaxTimes {
		return fmt.Errorf("there are more than %d times", MaxTimes)
	}
	for _, cell := range cells {
		seconds, err := r.number(cell)
		if err != nil {
			return err
		}
		r.times = append(r.times, seconds)
	}
	r.rows = append(r.rows, row{int32(n), int32(len(cells))})
	return nil
}

var (
	notEligible = []string{"-", "–", "x", "na", "n/a", "∞"}
	// errorCell is a spreadsheet's, which must not pass for a comment.
	errorCell = regexp.MustCompile(`^#(N/A|[A-Z/0]+[!?])`)
	thousands = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)
)

func (r *matrixReader) number(cell string) (float64, error) {
	text := cell
	if strings.Contains(cell, ",") {
		if text, r.sure = strings.Replace(cell, ",", ".", 1), r.sure || !thousands.MatchString(cell); r.comma == "" {
			r.comma = cell
		}
	} else if r.point == "" && strings.Contains(cell, ".") {
		r.point = cell
	}
	seconds, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil && slices.Contains(notEligible, strings.ToLower(cell)):
		return never, nil
	case errors.Is(err, strconv.ErrRange), seconds > MaxSeconds && seconds < never:
		return 0, fmt.Errorf("the time %.40s is over the limit of %g; write inf for a machine that is not eligible", cell, MaxSeconds)
	case err != nil || !(seconds >= 0):
		return 0, fmt.Errorf("%.40q is not a time; write a number that is 0 or more, with no unit or thousands separator, or inf for a machine that is not eligible", cell)
	}
	return math.Abs(seconds), nil // -0 is 0
}

// checkShape lets values wrap at any width, unless the lines show that they are not where the header puts them.
func (r *matrixReader) checkShape() error {
	if r.header == 0 {
		return errors.New("there is no header; " + headerHelp)
	}
	want, size := r.tasks*r.machines, fmt.Sprintf("line %d gives %d tasks and %d machines", r.header, r.tasks, r.machines)
	unlike := func(rows []row, values int) int {
		return slices.IndexFunc(rows, func(row row) bool { return int(row.values) != values })
	}
	if odd := unlike(r.rows, r.machines); len(r.rows) == r.tasks && odd >= 0 {
		if wrapped := unlike(r.rows[:r.tasks-1], int(r.rows[0].values)) < 0; len(r.times) != want || !wrapped {
			return fmt.Errorf("line %d has %d times, and %s", r.rows[odd].line, r.rows[odd].values, size)
		}
	}
	switch {
	case len(r.times) != want:
		return fmt.Errorf("%s, which need %d times, and there are %d", size, want, len(r.times))
	case r.tasks != r.machines && min(r.tasks, r.machines) > 1 && unlike(r.rows, r.tasks) < 0:
		return fmt.Errorf("%s, and there are %d lines of %d times; give a line to each task, or swap the header's numbers", size, r.machines, r.tasks)
	}
	return nil
}

package scenario

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/peergrid/peergrid/internal/wire"
	"github.com/peergrid/peergrid/job"
)

// locate finds a file that the scenario names. The name may hold environment variables, and is relative to the scenario.
func (s *Scenario) locate(name string) (path string, err error) {
	path = os.Expand(name, func(variable string) string {
		if os.Getenv(variable) == "" {
			err = fmt.Errorf("the file is %s, and %s is not set", name, variable)
		}
		return os.Getenv(variable)
	})
	if !filepath.IsAbs(path) && !strings.HasPrefix(name, "$") {
		path = filepath.Join(filepath.Dir(s.File), path)
	}
	return path, err
}

// read gives use the text of a file that the scenario names, which fails past so many bytes. Its errors name the file.
func (s *Scenario) read(name string, most int64, use func(io.Reader) error) (path string, err error) {
	if path, err = s.locate(name); err != nil {
		return "", err
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text := &io.LimitedReader{R: f, N: most + 1}
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		text.R, err = gzip.NewReader(f)
	}
	if err == nil {
		err = use(transform.NewReader(text, unicode.BOMOverride(transform.Nop)))
	}
	if text.N == 0 {
		err = fmt.Errorf("the file is over the limit of %d MiB", most>>20)
	}
	if at, ok := errors.AsType[*Error](err); ok {
		at.File = path
	} else if err != nil {
		err = &Error{path, 0, err}
	}
	return path, err
}

// eachRow reads the fields of each line of a trace that is no comment, until row returns io.EOF.
func (s *Scenario) eachRow(name string, row func(fields []string) error) error {
	_, err := s.read(name, maxTrace, func(r io.Reader) error {
		lines, number := bufio.NewScanner(r), 1
		for lines.Buffer(nil, maxTraceLine); lines.Scan(); number++ {
			text := strings.TrimSpace(lines.Text())
			if text == "" || text[0] == ';' || text[0] == '#' {
				continue
			}
			if err := row(strings.Fields(text)); errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return &Error{Line: number, Cause: cmp.Or(lines.Err(), err)}
			}
		}
		if errors.Is(lines.Err(), bufio.ErrTooLong) {
			return &Error{Line: number, Cause: fmt.Errorf("the line is over the limit of %d MiB", maxTraceLine>>20)}
		}
		return lines.Err()
	})
	return err
}

func numbers(fields []string) ([]float64, error) {
	list := make([]float64, len(fields))
	for i, field := range fields {
		var err error
		if list[i], err = strconv.ParseFloat(field, 64); err != nil || !(math.Abs(list[i]) <= maxAmount) {
			return nil, fmt.Errorf("%.40q is not a number up to %g; a trace has numbers with spaces or tabs between them, and # before a title", field, maxAmount)
		}
	}
	return list, nil
}

// readAvailability reads a line for each host: its name, a count, and that many pairs of times at which it came and went.
func (s *Scenario) readAvailability(name string, from float64) (hosts [][]spell, err error) {
	values := 0
	err = s.eachRow(name, func(fields []string) error {
		n, err := numbers(fields[1:])
		if err != nil {
			return err
		}
		if values += len(fields); values > maxEvents {
			return fmt.Errorf("the trace has over %d values", maxEvents)
		}
		if len(n) == 0 || float64(len(n)) != 1+2*n[0] || len(n)%2 == 0 || !slices.IsSorted(n[1:]) {
			return errors.New("a host's line has its name, a count, and that many pairs of start and end, in order")
		}
		var spells []spell
		for pair := range slices.Chunk(n[1:], 2) {
			spells = append(spells, spell{pair[0] - from, pair[1] - from})
		}
		hosts = append(hosts, spells)
		return nil
	})
	if err == nil && len(hosts) == 0 {
		err = fmt.Errorf("%s lists no hosts", name)
	}
	return hosts, err
}

// readSpeeds reads a line for each kind of host: how many there are, and their speed.
func (s *Scenario) readSpeeds(name string) (Distribution, error) {
	d, hosts := Distribution{kind: "weighted"}, 0.0
	err := s.eachRow(name, func(fields []string) error {
		n, err := numbers(fields)
		switch {
		case err != nil:
		case len(n) != 2 || n[0] < 0 || n[1] < 0:
			err = errors.New("a line has a number of hosts and their speed")
		case 2*len(d.args) == maxEvents:
			err = fmt.Errorf("the trace has over %d values", maxEvents)
		default:
			hosts += n[0]
			d.upTo, d.args = append(d.upTo, hosts), append(d.args, n[1])
		}
		return err
	})
	if err == nil && hosts == 0 {
		err = fmt.Errorf("%s lists no hosts", name)
	}
	return d, err
}

// The columns of the Standard Workload Format, from 0.
const (
	swfSubmit, swfRun, swfProcessors, swfRequested, swfPartition = 1, 3, 4, 7, 15
	swfColumns                                                   = 18
)

// replay reads the jobs of a trace that have a run time. A job of N processors becomes N tasks.
func (p *Plan) replay(w Workload, owners []int) ([]Job, error) {
	type row struct {
		submit, run      float64
		tasks, partition int
	}
	var rows []row
	first, last := math.Inf(1), 0.0
	err := p.Scenario.eachRow(w.SWF, func(fields []string) error {
		n, err := numbers(fields)
		switch {
		case w.Jobs > 0 && len(rows) == w.Jobs:
			return io.EOF
		case err != nil:
			return err
		case len(n) != swfColumns:
			return fmt.Errorf("a job in the Standard Workload Format has %d fields, not %d", swfColumns, len(n))
		case n[swfRun] <= 0:
			return nil
		case len(p.Jobs)+len(rows) == MaxJobs:
			return errTooMuch
		case n[swfSubmit] < 0:
			return errors.New("the job has no submit time")
		case n[swfProcessors] <= 0:
			n[swfProcessors] = n[swfRequested]
		}
		// The format has -1 for a partition that is not known.
		rows = append(rows, row{n[swfSubmit], n[swfRun], int(min(max(n[swfProcessors], 1), maxTasks+1)), int(max(n[swfPartition], 0))})
		first, last = min(first, n[swfSubmit]), max(last, n[swfSubmit])
		return nil
	})
	switch {
	case err != nil:
		return nil, err
	case len(rows) == 0:
		return nil, fmt.Errorf("%s has no job with a run time", w.SWF)
	case last-first > longest.Seconds():
		return nil, fmt.Errorf("the jobs of %s come over more than %s", w.SWF, job.Duration(longest))
	}
	jobs, partitions := make([]Job, len(rows)), make([]int, len(rows))
	for i, r := range rows {
		jobs[i], partitions[i] = Job{At: seconds(r.submit - first), Owner: owners[i%len(owners)], Tasks: r.tasks, Run: seconds(r.run)}, r.partition
	}
	if w.SiteLoad == 0 {
		return jobs, nil
	}
	return jobs, p.addSites(jobs, partitions, w.SiteLoad*max(last-first, 1))
}

// addSites adds a site of one node for each partition, with a slot for each perSlot seconds of its work, and gives it its jobs.
func (p *Plan) addSites(jobs []Job, partitions []int, perSlot float64) error {
	work, nodes := map[int]float64{}, map[int]int{}
	for i, j := range jobs {
		work[partitions[i]] += float64(j.Tasks) * j.Run.Seconds()
	}
	for _, partition := range slices.Sorted(maps.Keys(work)) {
		name, slots := fmt.Sprint("partition", partition), max(1, math.Round(work[partition]/perSlot))
		if slots > wire.MaxCPUs || len(p.Nodes) == MaxNodes {
			return fmt.Errorf("%s would need %.0f slots, and a scenario has at most %d nodes of %d", name, slots, MaxNodes, wire.MaxCPUs)
		}
		nodes[partition] = len(p.Nodes)
		if err := p.addNode(Node{Name: name, Group: "partition", Site: name, Role: "auto", CPUs: int(slots), Speed: 1}); err != nil {
			return err
		}
	}
	for i := range jobs {
		jobs[i].Owner = nodes[partitions[i]]
	}
	return nil
}

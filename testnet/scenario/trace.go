package scenario

import (
	"bufio"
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

	"github.com/peergrid/peergrid/internal/wire"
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

// eachRow reads the fields of each line of a trace that is no comment, until row returns io.EOF.
func (s *Scenario) eachRow(name string, row func(fields []string) error) error {
	path, err := s.locate(name)
	if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var r io.Reader = f
	if strings.HasSuffix(path, ".gz") {
		if r, err = gzip.NewReader(f); err != nil {
			return &Error{path, 0, err}
		}
	}
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, 16<<20)
	for number := 1; lines.Scan(); number++ {
		text := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if text == "" || text[0] == ';' || text[0] == '#' {
			continue
		}
		if err := row(strings.Fields(text)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return &Error{path, number, err}
		}
	}
	if err := lines.Err(); err != nil {
		return &Error{path, 0, err}
	}
	return nil
}

func numbers(fields []string) ([]float64, error) {
	list := make([]float64, len(fields))
	for i, field := range fields {
		var err error
		if list[i], err = strconv.ParseFloat(field, 64); err != nil || math.IsNaN(list[i]) || math.IsInf(list[i], 0) {
			return nil, fmt.Errorf("%.40q is not a number", field)
		}
	}
	return list, nil
}

// readAvailability reads a line for each host: its name, a count, and that many pairs of times at which it came and went.
func (s *Scenario) readAvailability(name string, from float64) (hosts [][]spell, err error) {
	err = s.eachRow(name, func(fields []string) error {
		n, err := numbers(fields[1:])
		if err != nil {
			return err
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
		if err == nil && (len(n) != 2 || n[0] < 0 || n[1] < 0) {
			err = errors.New("a line has a number of hosts and their speed")
		}
		if err == nil {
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
	var jobs []Job
	var partitions []int
	first, last := math.Inf(1), 0.0
	err := p.Scenario.eachRow(w.SWF, func(fields []string) error {
		n, err := numbers(fields)
		switch {
		case err != nil:
			return err
		case len(n) != swfColumns:
			return fmt.Errorf("a job in the Standard Workload Format has %d fields, not %d", swfColumns, len(n))
		case w.Jobs > 0 && len(jobs) == w.Jobs || len(jobs) > MaxJobs:
			return io.EOF
		case n[swfRun] <= 0:
			return nil
		case n[swfSubmit] < 0:
			return errors.New("the job has no submit time")
		case n[swfProcessors] <= 0:
			n[swfProcessors] = n[swfRequested]
		}
		tasks := int(min(max(n[swfProcessors], 1), maxTasks+1))
		jobs = append(jobs, Job{At: seconds(n[swfSubmit]), Owner: owners[len(jobs)%len(owners)], Tasks: tasks, Run: seconds(n[swfRun])})
		partitions, first, last = append(partitions, int(n[swfPartition])), min(first, n[swfSubmit]), max(last, n[swfSubmit])
		return nil
	})
	if err == nil && len(jobs) == 0 {
		err = fmt.Errorf("%s has no job with a run time", w.SWF)
	}
	for i := range jobs {
		jobs[i].At -= seconds(first)
	}
	if err != nil || w.SiteLoad == 0 {
		return jobs, err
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
		name, slots := fmt.Sprint("partition", max(partition, 0)), max(1, math.Round(work[partition]/perSlot))
		if slots > wire.MaxCPUs || len(p.Nodes) == MaxNodes {
			return fmt.Errorf("%s would need %.0f slots, and a scenario has at most %d nodes of %d", name, slots, MaxNodes, wire.MaxCPUs)
		}
		nodes[partition] = len(p.Nodes)
		p.Nodes = append(p.Nodes, Node{Name: name, Group: "partition", Site: name, Role: "auto", CPUs: int(slots), Speed: 1})
	}
	for i := range jobs {
		jobs[i].Owner = nodes[partitions[i]]
	}
	return nil
}

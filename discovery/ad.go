// Package discovery describes machines in ads and finds those that meet a request: in one grid by its Index,
// and among grids by the Directory in the DHT. It decides who matches; who gets the work is left to the scheduler.
package discovery

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/peergrid/peergrid/discovery/expr"
	"github.com/peergrid/peergrid/discovery/ontology"
	"github.com/peergrid/peergrid/internal/wire"
)

// maxFilter keeps its accuracy up to 6,500 programs, and lets an ad hold one for each share.
const maxAd, maxFilter = 256 << 10, 12 << 10

// OpenAd checks an ad's signature and figures, and returns it with its author.
func OpenAd(signed *wire.Signed) (*wire.Ad, peer.ID, error) {
	if proto.Size(signed) > maxAd {
		return nil, "", fmt.Errorf("an ad is at most %d bytes", maxAd)
	}
	ad := new(wire.Ad)
	author, err := signed.Open(ad)
	if err == nil && !plausible(ad) {
		err = errors.New("the ad has impossible figures")
	}
	if err == nil && !withinBounds(ad) {
		err = fmt.Errorf("an ad has at most %d items in a list, and %d bytes in a text", expr.MaxItems, expr.MaxText)
	}
	if err == nil {
		err = (&Candidate{Ad: ad}).Check(ontology.Shipped())
	}
	return ad, author, err
}

func plausible(ad *wire.Ad) bool {
	lends, compute := ad.Lends.Amount(), ad.Gpu.GetCompute()
	return min(lends.CPUs, lends.Memory, lends.Disk, lends.GPUs, ad.GetFreeDisk(), ad.Gpu.GetMemory()) >= 0 && lends.CPUs <= wire.MaxCPUs &&
		ad.Tariff.Valid() && ad.Speed >= 0.01 && ad.Speed <= 100 && compute >= 0 && compute < 1e6
}

// withinBounds reports whether the ad is as small as the cost of an expression takes it to be.
func withinBounds(ad *wire.Ad) bool {
	long := func(text string) bool { return len(text) > expr.MaxText }
	for key, value := range ad.Labels {
		if long(key) || long(value) {
			return false
		}
	}
	texts := []string{ad.Name, ad.Site, ad.Sandbox, ad.Network, ad.Machine, ad.Closed, ad.Gpu.GetName(), ad.Gpu.GetDriver(), ad.Policy.GetWeekday(),
		ad.Os + ad.Distro, ad.Arch + ad.Microarch + strings.Join(ad.Features, " ")}
	large := func(list []string) bool { return len(list) > expr.MaxItems || slices.ContainsFunc(list, long) }
	return len(ad.Labels) <= expr.MaxItems && max(len(ad.Policy.GetAccept()), len(ad.Policy.GetPrefer())) <= expr.MaxLength &&
		!slices.ContainsFunc([][]string{texts, ad.Software, ad.Runtimes, ad.Features, ShareNames(ad)}, large)
}

// A machine has thousands of programs, too many to list in an ad. At these settings a Bloom filter of them
// is wrong about one name in a thousand, and the worker then turns the task down.
const filterBits, filterProbes = 15, 8

func probes(name string, size int) (positions [filterProbes]uint32) {
	sum := sha256.Sum256([]byte(name))
	for i := range positions {
		positions[i] = binary.LittleEndian.Uint32(sum[4*i:]) % uint32(8*size)
	}
	return positions
}

// ProgramFilter packs the names of programs for an ad.
func ProgramFilter(programs []string) []byte {
	filter := make([]byte, min(len(programs)*filterBits/8+1, maxFilter))
	for _, name := range programs {
		for _, bit := range probes(name, len(filter)) {
			filter[bit/8] |= 1 << (bit % 8)
		}
	}
	return filter
}

func inFilter(filter []byte, name string) bool {
	if len(filter) == 0 {
		return false
	}
	for _, bit := range probes(name, len(filter)) {
		if filter[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}

// hasProgram reports whether a task that uses the shares would find the program.
func hasProgram(ad *wire.Ad, shares []string, name string) bool {
	return inFilter(ad.Programs, name) ||
		slices.ContainsFunc(ad.Shares, func(s *wire.Share) bool { return slices.Contains(shares, s.Name) && inFilter(s.Programs, name) })
}

// ShareNames lists the folders that an ad offers.
func ShareNames(ad *wire.Ad) (names []string) {
	for _, s := range ad.Shares {
		names = append(names, s.Name)
	}
	return names
}

var notable = []string{
	"R", "Rscript", "bash", "blastn", "blender", "bowtie2", "bwa", "cargo", "clang", "cmake", "convert", "ffmpeg", "g++", "gcc", "gfortran",
	"git", "gmx", "gnuplot", "go", "java", "julia", "make", "matlab", "mpirun", "node", "octave", "pandoc", "pdflatex", "perl", "python",
	"python3", "ruby", "rustc", "samtools", "sqlite3",
}

// Software picks the programs that an ad names.
func Software(programs []string) []string {
	return slices.DeleteFunc(slices.Clone(notable), func(name string) bool { return !slices.Contains(programs, name) })
}

// Disk is the space that a new task can have.
func Disk(ad *wire.Ad) int64 {
	if ad.FreeDisk != nil {
		return min(*ad.FreeDisk, ad.GetLends().GetDisk())
	}
	return ad.GetLends().GetDisk()
}

// Package discovery describes machines in ads and finds those that meet a request: in one grid by its Index,
// and among grids by the Directory in the DHT. It decides who matches; who gets the work is left to the scheduler.
package discovery

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/peergrid/peergrid/internal/wire"
)

// maxFilter keeps its accuracy up to 6,500 programs, and lets an ad hold one for each share.
const maxAd, maxFilter = 256 << 10, 12 << 10

// OpenAd checks an ad's signature and figures, and returns it with its author.
func OpenAd(signed *wire.Signed) (*wire.Ad, peer.ID, error) {
	if len(signed.GetPayload()) > maxAd {
		return nil, "", fmt.Errorf("an ad is at most %d bytes", maxAd)
	}
	ad := new(wire.Ad)
	author, err := signed.Open(ad)
	lends := ad.GetLends()
	if err == nil && (lends.GetCpus() < 0 || lends.GetCpus() > wire.MaxCPUs || lends.GetMemory() < 0 || lends.GetDisk() < 0 || lends.GetGpus() < 0 || !(ad.Speed >= 0.01 && ad.Speed <= 100)) {
		err = errors.New("the ad has impossible figures")
	}
	return ad, author, err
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

// A bucket is a coarse fact about a worker, such as "os=linux" or "cpus>=8". A grid is listed in the DHT under
// its workers' buckets, and is asked only about requests whose buckets it has.

// EveryGrid is the bucket that every grid is in.
const EveryGrid = "grid"

// SiteBucket is the bucket of a site's grids.
func SiteBucket(site string) string { return "site=" + site }

func atLeast(attribute string, n float64, unit float64, suffix string) []string {
	var buckets []string
	for power := range bits.Len64(uint64(min(max(n/unit, 0), 1<<40))) {
		buckets = append(buckets, fmt.Sprintf("%s>=%d%s", attribute, 1<<power, suffix))
	}
	return buckets
}

func cpuBuckets(n float64) []string    { return atLeast("cpus", n, 1, "") }
func gpuBuckets(n float64) []string    { return atLeast("gpus", n, 1, "") }
func memoryBuckets(n float64) []string { return atLeast("memory", n, 1<<30, "G") }

// Buckets lists the buckets that an ad is in.
func Buckets(ad *wire.Ad) []string {
	return slices.Concat([]string{"os=" + ad.Os, "arch=" + ad.Arch, SiteBucket(ad.Site)},
		cpuBuckets(float64(ad.GetLends().GetCpus())), memoryBuckets(float64(ad.GetLends().GetMemory())), gpuBuckets(float64(ad.GetLends().GetGpus())))
}

// Disk is the space that a new task can have.
func Disk(ad *wire.Ad) int64 {
	if ad.FreeDisk != nil {
		return min(*ad.FreeDisk, ad.GetLends().GetDisk())
	}
	return ad.GetLends().GetDisk()
}

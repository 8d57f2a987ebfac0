package overlay

import (
	"io"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// BenchmarkGigabyte moves 1 GB between two hosts in three ways, in turn: over a bare libp2p stream from memory to nowhere, over one
// from a file to a file, and as a blob, with every chunk checked. Run it with -benchtime 7x; it reports medians.
func BenchmarkGigabyte(b *testing.B) {
	const size = 1_000_000_000
	d := depots(b, 2)
	blobs := d[0].stock(size)
	source, target := d[0].shelf.Path(blobs[0]), d[1].shelf.Path(blobs[0])
	// Without the wrappers, a file or io.Discard would choose its own, smaller buffer.
	pour := func(to io.Writer, from io.Reader) {
		if n, err := io.CopyBuffer(struct{ io.Writer }{to}, io.LimitReader(from, size), make([]byte, blockSize)); n != size {
			b.Error(n, err)
		}
	}
	d[0].p2p.SetStreamHandler("/memory", func(s network.Stream) {
		defer s.Close()
		pour(s, anything{})
	})
	d[0].p2p.SetStreamHandler("/file", func(s network.Stream) {
		defer s.Close()
		f, _ := os.Open(source) // A nil file fails to read.
		defer f.Close()
		pour(s, f)
	})
	bare := func(id protocol.ID, to io.Writer) {
		s, err := d[1].p2p.NewStream(b.Context(), d[0].ID(), id)
		sure(b, err)
		defer s.Close()
		pour(to, s)
	}
	ways := []func(){
		func() { bare("/memory", io.Discard) },
		func() {
			f, err := os.Create(target)
			sure(b, err)
			defer f.Close()
			bare("/file", f)
		},
		func() { sure(b, d[1].fetch(b.Context(), d[0], false, blobs)) },
	}
	speeds := make([][]float64, len(ways))
	for b.Loop() {
		for i, move := range ways {
			if i > 0 {
				sure(b, os.RemoveAll(target))
			}
			began := time.Now()
			move()
			speeds[i] = append(speeds[i], size/1e6/time.Since(began).Seconds())
		}
	}
	median := func(way int) float64 { return slices.Sorted(slices.Values(speeds[way]))[b.N/2] }
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), "bare-MB/s")
	b.ReportMetric(median(1), "bare-file-MB/s")
	b.ReportMetric(median(2), "blob-MB/s")
	b.ReportMetric(100*median(2)/median(0), "%-of-bare(target:70)")
	b.ReportMetric(100*median(2)/median(1), "%-of-bare-file")
	b.ReportMetric(float64(memory.HeapSys)/1e6, "peak-heap-MB")
}

// anything reads as whatever the buffer holds.
type anything struct{}

func (anything) Read(p []byte) (int, error) { return len(p), nil }

package overlay

import (
	"io"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// BenchmarkGigabyte moves 1 GB between two hosts in turn over a bare libp2p stream, from memory to nowhere, and as a blob, from
// one file to another with every chunk checked. Run it with -benchtime 5x; it reports medians.
func BenchmarkGigabyte(b *testing.B) {
	const size, bareProtocol = 1_000_000_000, "/bare"
	d := depots(b, 2)
	blobs := d[0].stock(size)
	d[0].p2p.SetStreamHandler(bareProtocol, func(s network.Stream) {
		defer s.Close()
		block := make([]byte, blockSize)
		for left, err := size, error(nil); left > 0 && err == nil; left -= len(block) {
			_, err = s.Write(block[:min(left, len(block))])
		}
	})
	speed := func(move func()) float64 {
		began := time.Now()
		move()
		return size / 1e6 / time.Since(began).Seconds()
	}
	var bare, blob []float64
	for b.Loop() {
		bare = append(bare, speed(func() {
			s, err := d[1].p2p.NewStream(b.Context(), d[0].ID(), bareProtocol)
			sure(b, err)
			defer s.Close()
			// Discard's own ReadFrom would read 8 KiB at a time.
			if n, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, s, make([]byte, blockSize)); n != size {
				b.Fatal(n, err)
			}
		}))
		sure(b, d[1].shelf.Remove())
		blob = append(blob, speed(func() { sure(b, d[1].fetch(b.Context(), d[0], false, blobs)) }))
	}
	median := func(list []float64) float64 { return slices.Sorted(slices.Values(list))[len(list)/2] }
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(bare), "bare-MB/s")
	b.ReportMetric(median(blob), "blob-MB/s")
	b.ReportMetric(100*median(blob)/median(bare), "%-of-bare(target:70)")
	b.ReportMetric(float64(memory.HeapSys)/1e6, "peak-heap-MB")
}

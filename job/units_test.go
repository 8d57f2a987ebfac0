package job

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// wantError fails unless err holds text.
func wantError(t *testing.T, what any, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("%.200q: got error %v, want one with %q", what, err, text)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"16G": 16 * GiB, "16GB": 16 * GiB, "16gb": 16 * GiB, "16 GiB": 16 * GiB, "16Gi": 16 * GiB, "1.5GiB": 1536 * MiB,
		".5k": 512, "0": 0, "100B": 100, "1073741824": GiB, "2T": 2 * TiB,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"8": "no unit", "4096": "no unit", "": "not a size", "-1G": "not a size", "1,5G": "not a size", "8 gigs": "not a size", "99999P": "limit",
	} {
		_, err := ParseSize(text)
		wantError(t, text, err, want)
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "2h": 2 * time.Hour, "1d": day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
		"2H": 2 * time.Hour, "30": 30 * time.Second, "0": 0, "100ms": 100 * time.Millisecond,
	} {
		if got, err := ParseDuration(text); got != Duration(want) || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1s", "soon", "1d-1h", "1d5", "01:00:00", "999999999d"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("ParseDuration(%q) = %v", text, got)
		}
	}
}

func TestUnitsSurviveEncoding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		want := Limits{Memory: Size(random.Int64N(1 << random.IntN(50))), Timeout: Duration(random.Int64N(1 << random.IntN(58)))}
		data, _ := json.Marshal(want)
		var got Limits
		if err := json.Unmarshal(data, &got); err != nil || got != want {
			t.Fatalf("%s gave %+v, %v", data, got, err)
		}
		text, _ := want.Memory.MarshalText()
		if size, err := ParseSize(string(text)); err != nil || size != want.Memory {
			t.Fatalf("%d became %s and then %d, %v", want.Memory, text, size, err)
		}
	}
}

func TestPartialLimits(t *testing.T) {
	got := Limits{CPUs: 4, Memory: GiB, Timeout: 1, Require: "x"}
	if err := json.Unmarshal([]byte(`{"memory": "2G", "timeout": 0, "estimate": 1.5, "require": ""}`), &got); err != nil {
		t.Fatal(err)
	}
	if want := (Limits{CPUs: 4, Memory: 2 * GiB, Estimate: Duration(1500 * time.Millisecond)}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

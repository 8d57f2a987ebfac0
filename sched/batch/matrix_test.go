package batch

import (
	"reflect"
	"strings"
	"testing"
)

func TestMatricesAsPeopleSaveThem(t *testing.T) {
	want := &Problem{[]Class{{1, []float64{1.5, 0, 3}}, {1, []float64{4, never, 1250}}}, make([]float64, 3)}
	for name, text := range map[string]string{
		"plain":            "2 3\n1.5 0 3\n4 inf 1250\n",
		"as published":     "2 3 2\n1.5\n0\n3\n4\nInf\n1.25e3",
		"one line":         "2 3 1.5 0 3 4 x 1250",
		"wrapped":          "2 3\n1.5 0 3 4\n- 1250\n",
		"CRLF and padding": "2,3,\r\n1.5, 0, 3,\r\n,,\r\n4,N/A,1250\r\n",
		"CR and tabs":      "2\t3\r1.5\t0\t3\r4\t∞\t1250\r",
		"semicolons":       "2;3;\n1,5;0;3\n4;inf;1250,000\n",
		"decimal commas":   "2 3\n1,5 0 3\n4 inf 1250\n",
		"quotes":           "\"2\",\"3\"\n\"1,5\",\"0\",\"3\"\n\"4\",\"inf\",\"1250\"\n",
		"titles":           "2026 run times\n\ntasks,machines\n,2.0,3.0 # sizes\n# first\n,1.5,-0,3\n,4,inf,1250\n",
	} {
		if got, err := ParseMatrix(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestABadMatrixGetsItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                        "there is no header",
		"1.5 2.5\n3 4":            "line 1: 1.5 is not a count",
		"0 2":                     "line 1: 0 is not a count",
		"2 -2\n1 2 3 4":           "line 1: -2 is not a count",
		"1000 99999999999999999":  "over the limit of 1000000 tasks",
		"100000 1000\n1":          "over the limit",
		"2 2\n1 2 3":              "need 4 times, and there are 3",
		"2 2 0\n1 2 3":            "need 4 times, and there are 3",
		"2 2\n1 2\n3 4\n5 6":      "need 4 times, and there are 6",
		"3 2\n1 2\n3\n4 5 6":      "line 3 has 1 times",
		"2 3\n1 2\n3 4\n5 6":      "swap the header's numbers",
		"2,3\n1,,3\n4,5,6":        "line 2: a cell is empty",
		"1 2\n1 -1":               `line 2: "-1" is not a time`,
		"1 2\n#DIV/0! 1":          `line 2: "#DIV/0!" is not a time`,
		"1 2\n1 NaN":              `line 2: "NaN" is not a time`,
		"1 2\n1 -inf":             `line 2: "-inf" is not a time`,
		"1 2\n1 2s":               `line 2: "2s" is not a time`,
		"1 2\n1 1e999":            "line 2: the time 1e999 is over the limit",
		"2 2\n1 2\ninf x":         "no machine is eligible for task 1",
		"1;2\n1,250;3":            "1,250 may mark decimals or thousands",
		"1;2\n1,25;3.5":           "use one decimal mark",
		"1;2\n1.250,5;3":          `line 2: "1.250,5" is not a time`,
		"2,2\nm1,m2\n1,2\n3,4\n,": `line 2: "m1" is not a time`,
	} {
		if got, err := ParseMatrix(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

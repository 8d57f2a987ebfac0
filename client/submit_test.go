package client

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
	"github.com/peergrid/peergrid/job"
)

// prepare takes a command line without quoting, whose flags are written key:value.
func prepare(t *testing.T, c *Client, line string) (*Submission, error) {
	t.Helper()
	var d job.Draft
	flags, command, _ := strings.Cut(line, "-- ")
	for flag := range strings.FieldsSeq(flags) {
		key, value, _ := strings.Cut(flag, ":")
		must(t, d.Set(key, value))
	}
	if script, ok := strings.CutPrefix(command, "shell "); ok {
		d.Shell = script
	} else {
		d.Command = strings.Fields(command)
	}
	return c.Prepare(&d, ".")
}

func workspace(t *testing.T) string {
	t.Chdir(t.TempDir())
	create(t, "outside.txt=o", "w/a.txt=a", "w/b.txt=b", "w/wc=", "w/run.sh*=#!/usr/bin/env python3\n", "w/plain.sh=#!/bin/sh\n",
		"w/dos.sh*=#!/bin/sh\r\n", "w/bare*=echo\n", "w/d/1.in=1", "w/d/2.in=2", "w/tree/empty/", "w/tree/f=f", "w/tree/l->./f",
		"w/leaky/l->../../outside.txt", "w/beside/l->../a.txt", "w/home/state/key=secret", "w/home/f=", "w/alias->home/state/key")
	t.Chdir("w")
	dir, err := os.Getwd()
	must(t, err)
	return dir
}

func TestWhatTravels(t *testing.T) {
	dir := workspace(t)
	for line, want := range map[string]string{
		"-- wc a.txt ./b.txt absent d ../outside.txt":    "a.txt b.txt",
		"-- wc --file=a.txt":                             "a.txt",
		"-- " + dir + "/run.sh --file=" + dir + "/a.txt": "a.txt run.sh",
		"-- run.sh":                                                "run.sh",
		"array:1-3 -- wc d/{}.in":                                  "d/1.in[0] d/2.in[1]",
		"each-file:d/* each:k=x,y -- wc {}":                        "d/1.in[0 1] d/2.in[2 3]",
		"each-file:d/* -- wc {} d/1.in":                            "d/1.in d/2.in[1]",
		"array:1-2 input:d/{}.in=a.txt -- wc a.txt":                "a.txt[0] a.txt[1]",
		"input:b.txt=a.txt -- wc a.txt":                            "a.txt",
		"input:tree -- wc":                                         "tree/ tree/empty/ tree/f tree/l->f",
		"input:*.txt=in input:../outside.txt -- wc":                "in/a.txt in/b.txt outside.txt",
		"input:d=. input:a.txt=. -- wc":                            "1.in 2.in a.txt",
		"input:leaky input:leaky/l -- wc":                          "leaky/ leaky/l",
		"input:beside input:a.txt -- wc":                           "a.txt beside/ beside/l->../a.txt",
		"input:home -- wc":                                         "home/ home/f",
		"array:1-2 -- shell ./run.sh 'a.txt' <d/{}.in | wc >b.txt": "a.txt d/1.in[0] d/2.in[1] run.sh",
	} {
		sub, err := prepare(t, New("home/state"), line)
		if err != nil {
			t.Errorf("%s: %v", line, err)
			continue
		}
		var got []string
		for _, e := range sub.entries {
			text := e.dest
			if e.mode.IsDir() {
				text += "/"
			} else if e.link != "" {
				text += "->" + e.link
			}
			if e.tasks != nil {
				text += fmt.Sprint(e.tasks)
			}
			got = append(got, text)
		}
		if strings.Join(got, " ") != want || strings.Contains(sub.Spec.Summary(), dir) {
			t.Errorf("%s: %s sends %q, want %s", line, sub.Spec.Summary(), got, want)
		}
	}
}

func TestPrepareRefuses(t *testing.T) {
	workspace(t)
	for line, want := range map[string]string{
		"-- ./dos.sh":                         "dos2unix",
		"-- sh dos.sh":                        "CRLF",
		"-- shell true; ./dos.sh":             "CRLF",
		"-- ./plain.sh":                       "chmod +x",
		"-- ./bare":                           "no #! line",
		"-- ./absent":                         "not a file",
		"-- ../outside.txt":                   "add --input",
		"-- cat home/state/key":               "state directory",
		"-- cat alias":                        "state directory",
		"each-file:home/** -- cat":            "state directory",
		"input:absent -- wc":                  "no such file",
		"array:1-3 input:d/{}.in -- wc":       "d/3.in",
		"input:leaky -- wc":                   "does not travel",
		"input:a.txt=../x -- wc":              "not a path inside",
		"input:a.txt=x input:b.txt=x -- wc":   "would both be x",
		"input:a.txt=x input:b.txt=x/y -- wc": "is a file or a link",
	} {
		if _, err := prepare(t, New("home/state"), line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func TestImpliedNeeds(t *testing.T) {
	workspace(t)
	self, err := os.Executable()
	must(t, err)
	for line, want := range map[string]string{
		"-- gzip": "//gzip", "-- /usr/bin/gzip": "//gzip", "-- /opt/x/gzip": "//", "-- ./run.sh": "//python3", "each:p=a,b -- {p}": "//",
		"input:" + self + "=tool -- ./tool": runtime.GOOS + "/" + runtime.GOARCH + "/",
	} {
		sub, err := prepare(t, New("home/state"), line)
		must(t, err)
		if got := sub.Spec.OS + "/" + sub.Spec.Arch + "/" + sub.Spec.Program; got != want {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func TestSubmit(t *testing.T) {
	t.Chdir(t.TempDir())
	big := strings.Repeat("0123456789", chunkSize/2)
	create(t, "big="+big, "empty=", "z=z")
	ended := make(chan error, 1)
	node := &fakeNode{submit: func(s *connect.ClientStream[apiv1.SubmitPart]) (*apiv1.Job, error) {
		var got []byte
		for s.Receive() {
			if s.Msg().GetHeader().GetKeeper() != "" {
				return nil, connect.NewError(connect.CodeNotFound, errors.New("no such keeper"))
			}
			got = fmt.Appendf(got, "%s%s%s", s.Msg().GetFile().GetFile().GetPath(), s.Msg().GetFile().GetData(), s.Msg().GetData())
		}
		ended <- s.Err()
		return &apiv1.Job{Id: string(got)}, s.Err()
	}}
	c := node.serve(t, t.TempDir())
	sub, err := prepare(t, c, "-- cat big empty z")
	must(t, err)
	if j, err := c.Submit(t.Context(), sub, SubmitOptions{}); err != nil || <-ended != nil || j.Id != "big"+big+"emptyzz" {
		t.Errorf("the node got %d bytes, %v", len(j.GetId()), err)
	}
	for range 2 {
		if _, err := c.Submit(t.Context(), sub, SubmitOptions{Keeper: "x"}); connect.CodeOf(err) != connect.CodeNotFound {
			t.Fatalf("an early refusal became %v", err)
		}
	}
	if _, err := New(t.TempDir()).Submit(t.Context(), sub, SubmitOptions{}); !errors.Is(err, ErrNoNode) {
		t.Errorf("without a node: %v", err)
	}
	create(t, "z=longer")
	if _, err := c.Submit(t.Context(), sub, SubmitOptions{}); err == nil || !strings.Contains(err.Error(), "changed") || <-ended == nil {
		t.Errorf("a file that changed must abort the submission, but got %v", err)
	}
}

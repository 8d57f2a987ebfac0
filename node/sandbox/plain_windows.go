package sandbox

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

const programSuffix = ".exe"

// Windows has no fixed place for programs.
func defaultPath() string { return os.Getenv("PATH") }

func systemEnv(tmp string) []string {
	return []string{"SystemRoot=" + os.Getenv("SystemRoot"), "TEMP=" + tmp, "TMP=" + tmp}
}

func executable(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && strings.EqualFold(filepath.Ext(info.Name()), programSuffix)
}

// A group is a job object, whose processes the system kills if the node dies.
type group struct{ job windows.Handle }

func newGroup() (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	g := &group{job}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		g.close()
		return nil, err
	}
	return g, nil
}

func (g *group) start(path string, argv []string, attr *os.ProcAttr) (*os.Process, error) {
	attr.Sys = &syscall.SysProcAttr{CreationFlags: windows.BELOW_NORMAL_PRIORITY_CLASS | windows.CREATE_NEW_PROCESS_GROUP}
	process, err := os.StartProcess(path, argv, attr)
	if err != nil {
		return nil, err
	}
	// Joining fails for a process that has already ended.
	_ = process.WithHandle(func(handle uintptr) { _ = windows.AssignProcessToJobObject(g.job, windows.Handle(handle)) })
	return process, nil
}

func (g *group) kill() { _ = windows.TerminateJobObject(g.job, 137) }

func (g *group) close() { _ = windows.CloseHandle(g.job) }

// Add counts a file.
func (t *Tally) Add(info fs.FileInfo) { t.Bytes += max(leastFileSize, info.Size()) }

func ownGroupAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
}

func ownCPU() time.Duration {
	var created, exited, kernel, user windows.Filetime
	_ = windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user)
	span := func(t windows.Filetime) int64 { return int64(t.HighDateTime)<<32 | int64(t.LowDateTime) }
	return 100 * time.Duration(span(kernel)+span(user))
}

// Windows charges for memory that is only set aside, so a module's grows on the heap.
func reserve(uint64) []byte { return nil }
func unreserve([]byte)      {}

func blockingPipe() (r, w *os.File, err error) { return os.Pipe() }

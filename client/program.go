package client

import (
	"bytes"
	"debug/elf"
	"debug/macho"
	"debug/pe"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

var (
	binDirs = []string{"/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"}
	shells  = []string{"sh", "bash", "dash", "ksh", "zsh"}
)

const wasmMagic = "\x00asm"

func installed(name string) bool {
	_, err := exec.LookPath(name)
	return err == nil
}

// programName gives the name under which a worker would advertise a program, or "" if it would not.
func programName(program string) string {
	if !strings.Contains(program, "/") || slices.Contains(binDirs, path.Dir(program)) {
		return path.Base(program)
	}
	return ""
}

// checkPrograms refuses programs that no worker could start, and sets the needs that the others imply.
func (p *preparer) checkPrograms() error {
	// A script may make or skip the programs that it names, so only a plain command has to be complete.
	direct := p.spec.Shell == ""
	for _, command := range p.spec.Commands() {
		if len(command) == 0 || command[0].Late() {
			continue
		}
		program := command[0].Expand(0, "", 0)
		if len(command) > 1 && slices.Contains(shells, path.Base(program)) {
			if err := p.checkShellArgument(command[1].Expand(0, "", 0)); err != nil {
				return err
			}
		}
		shipped := p.has(program, 0)
		switch {
		case program == "" || !command[0].Constant():
		case !strings.Contains(program, "/") || path.IsAbs(program):
			if direct && strings.ContainsAny(program, " |>") && len(command) == 1 && !path.IsAbs(program) {
				return fmt.Errorf("%q is not the name of a program; leave out the quotes, or use --shell", program)
			}
			if direct {
				p.spec.Program = programName(program)
			}
		case shipped != nil:
			if err := p.inspect(program, shipped, direct); err != nil {
				return err
			}
		case direct && !filepath.IsLocal(program):
			return fmt.Errorf("the program %s is outside %s, so it does not travel; add --input %[1]s and run ./%[3]s", program, p.base, path.Base(program))
		case direct && !p.underLink(path.Clean(program)):
			return fmt.Errorf("the program %s is not a file in %s, and no input gives it", program, p.base)
		}
	}
	if p.spec.Image != "" {
		p.spec.OS, p.spec.Program = "", "" // The image brings its own system and programs.
	}
	return nil
}

func (p *preparer) checkShellArgument(name string) error {
	e := p.has(name, 0)
	if e == nil || !e.mode.IsRegular() {
		return nil
	}
	line, err := firstLine(e.source)
	if err != nil {
		return err
	}
	return checkLineEnding(name, line)
}

func checkLineEnding(name, line string) error {
	if strings.HasSuffix(line, "\r") {
		return fmt.Errorf(`%s has Windows line endings (CRLF), so it cannot run; fix it with: dos2unix %[1]s, or: sed -i 's/\r$//' %[1]s`, name)
	}
	return nil
}

func firstLine(source string) (string, error) {
	file, err := os.Open(source)
	if err != nil {
		return "", err
	}
	defer file.Close()
	head, err := io.ReadAll(io.LimitReader(file, 4096))
	line, _, _ := bytes.Cut(head, []byte("\n"))
	return string(line), err
}

// inspect looks inside a program that travels with the job.
func (p *preparer) inspect(name string, e *entry, direct bool) error {
	info, err := os.Stat(e.source)
	if err != nil || info.IsDir() {
		return fmt.Errorf("the program %s is not a file", name)
	}
	line, err := firstLine(e.source)
	if err != nil {
		return err
	}
	switch system, arch := platform(e.source); {
	case strings.HasPrefix(line, wasmMagic) && direct:
		p.spec.WASI = true
		return nil
	case strings.HasPrefix(line, "\ufeff#!"):
		return fmt.Errorf("%s starts with a byte order mark, which hides its #! line; save it as UTF-8 without one", name)
	case strings.HasPrefix(line, "#!"):
		if err := checkLineEnding(name, line); err != nil {
			return err
		}
		if direct {
			p.spec.Program = interpreter(line)
		}
	case system != "":
		if p.spec.OS == "" {
			p.spec.OS, p.spec.Arch = system, arch
		}
	case direct:
		return fmt.Errorf("%s is not a binary and has no #! line; add one such as #!/bin/sh, or put its interpreter before it", name)
	}
	if runtime.GOOS == "windows" {
		e.mode |= 0o111 // its files have no such bit to keep
	} else if direct && info.Mode()&0o111 == 0 {
		return fmt.Errorf("%s is not executable; fix it with: chmod +x %[1]s", name)
	}
	return nil
}

// interpreter gives the installed program that a #! line needs, or "".
func interpreter(line string) string {
	words := strings.Fields(strings.TrimPrefix(line, "#!"))
	if len(words) == 0 {
		return ""
	}
	if path.Base(words[0]) != "env" {
		return programName(words[0])
	}
	for _, word := range words[1:] {
		if word == "-S" || strings.Contains(word, "=") {
			continue
		}
		if !strings.HasPrefix(word, "-") {
			return programName(word)
		}
		break // another option, which may take a value
	}
	return ""
}

// platform gives the GOOS and GOARCH of a binary. Either is empty if it is not known, or if several would do.
func platform(source string) (system, arch string) {
	if f, err := elf.Open(source); err == nil {
		defer f.Close()
		system = "linux"
		if f.OSABI == elf.ELFOSABI_FREEBSD {
			system = "freebsd"
		}
		arch = map[elf.Machine]string{
			elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_ARM: "arm", elf.EM_RISCV: "riscv64",
			elf.EM_PPC64: "ppc64", elf.EM_S390: "s390x", elf.EM_LOONGARCH: "loong64", elf.EM_386: "386",
		}[f.Machine]
		if arch == "ppc64" && f.ByteOrder == binary.LittleEndian {
			arch = "ppc64le"
		}
		return system, arch
	}
	if f, err := macho.Open(source); err == nil {
		defer f.Close()
		return "darwin", map[macho.Cpu]string{macho.CpuAmd64: "amd64", macho.CpuArm64: "arm64"}[f.Cpu]
	}
	if f, err := macho.OpenFat(source); err == nil {
		defer f.Close()
		return "darwin", ""
	}
	if f, err := pe.Open(source); err == nil {
		defer f.Close()
		return "windows", map[uint16]string{pe.IMAGE_FILE_MACHINE_AMD64: "amd64", pe.IMAGE_FILE_MACHINE_ARM64: "arm64"}[f.Machine]
	}
	return "", ""
}

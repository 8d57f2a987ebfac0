// Command actor does, as a WASI module, what the conformance suite asks of a task.
package main

import (
	"fmt"
	"os"
	"strconv"
	"time"
)

func must(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func main() {
	args := append(os.Args[2:], "", "")
	n, _ := strconv.Atoi(args[0])
	switch os.Args[1] {
	case "echo":
		fmt.Println(args[0])
	case "exit":
		fmt.Println("out")
		fmt.Fprintln(os.Stderr, "err")
		os.Exit(n)
	case "getenv":
		fmt.Print(os.Getenv(args[0]))
	case "cat":
		data, err := os.ReadFile(args[0])
		must(err)
		os.Stdout.Write(data)
	case "temp":
		entries, err := os.ReadDir(os.TempDir())
		must(err)
		for _, e := range entries {
			fmt.Println(e.Name())
		}
		must(os.WriteFile(os.TempDir()+"/left", nil, 0o644))
	case "spin": // for n million rounds, or for ever
		x := uint64(1)
		for i := 0; n == 0 || i < n*1e6; i++ {
			x ^= x<<13 + x>>7
		}
		fmt.Println(x)
	case "flood":
		for {
			fmt.Printf("%999d\n", 0)
			fmt.Fprintf(os.Stderr, "%999d\n", 0)
		}
	case "grow":
		fmt.Println(len(append([]byte(args[0]), make([]byte, 256<<20)...)))
	case "write":
		must(os.WriteFile(args[1], make([]byte, n<<20), 0o644))
	case "write-and-wait":
		must(os.WriteFile(args[1], make([]byte, n<<20), 0o644))
		must(os.WriteFile(os.TempDir()+"/"+args[1], make([]byte, n<<20), 0o644))
		time.Sleep(10 * time.Minute)
	case "tick":
		ticks, err := os.Create("ticks")
		must(err)
		for _, err := os.Stat("stop"); err != nil; _, err = os.Stat("stop") {
			fmt.Fprintln(ticks)
			time.Sleep(10 * time.Millisecond)
		}
	}
}

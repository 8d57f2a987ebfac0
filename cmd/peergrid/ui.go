package main

import (
	"os"
	"os/exec"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/peergrid/peergrid/client/apiv1"
)

func uiCommand(a *app) *cobra.Command {
	var port uint16
	var stop bool
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Open the web console",
		Long: `Open the web console, which the node serves on this machine's loopback address until it stops.
The link logs in once, within ten minutes. The flow editor opens and saves files below the current directory.`,
		Example: `  peergrid ui
  ssh -L 7070:127.0.0.1:7070 -t server 'peergrid ui --port 7070; $SHELL'   # another machine's`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			console := a.client().Console()
			if stop {
				_, err := console.Close(cmd.Context(), nil)
				return err
			}
			folder, err := os.Getwd()
			if err != nil {
				return err
			}
			link, err := console.Open(cmd.Context(), &apiv1.OpenRequest{Folder: folder, Port: int32(port)})
			if err != nil {
				return err
			}
			if !a.json && a.width > 0 && !browse(link.Url) {
				a.say("open this link in a browser; it works once")
			}
			return a.report(link, "%s", link.Url)
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "serve on `PORT`, as a tunnel needs (default any free one)")
	cmd.Flags().BoolVar(&stop, "close", false, "stop serving the console, and log every browser out")
	return cmd
}

// browse starts the desktop's browser, if there is a desktop.
func browse(url string) bool {
	opener := exec.Command("xdg-open", url)
	switch {
	case os.Getenv("SSH_CONNECTION") != "":
		return false
	case runtime.GOOS == "darwin":
		opener = exec.Command("open", url)
	case runtime.GOOS == "windows":
		opener = exec.Command("rundll32", "url.dll,FileProtocolHandler", url)
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") == "":
		return false
	}
	return opener.Start() == nil
}

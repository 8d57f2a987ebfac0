package main

import "github.com/spf13/cobra"

func operatorCommands(*app) []*cobra.Command { return nil }

func addHelp(*app, *cobra.Command) {}

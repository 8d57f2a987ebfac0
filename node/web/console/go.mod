// This file keeps the console's source and node_modules out of the Go module around it.
module github.com/peergrid/peergrid/node/web/console

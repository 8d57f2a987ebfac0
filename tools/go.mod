module github.com/peergrid/peergrid/tools

go 1.26.0

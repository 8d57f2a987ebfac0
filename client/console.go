package client

import (
	"connectrpc.com/connect"

	"github.com/peergrid/peergrid/client/apiv1"
)

// Console is the API that opens and closes the web console.
func (c *Client) Console() apiv1.ConsoleServiceClient {
	return apiv1.NewConsoleServiceClient(c.http, "http://peergrid")
}

// Browse is the API for parts of a job: a page of its tasks, its timeline, or one file.
func (c *Client) Browse() apiv1.BrowseServiceClient {
	return apiv1.NewBrowseServiceClient(c.http, "http://peergrid", connect.WithAcceptCompression("gzip", nil, nil))
}

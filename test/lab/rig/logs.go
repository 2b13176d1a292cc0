package rig

import (
	"fmt"
	"io"
	"strings"
)

// WriteLog writes the end of a log under a heading.
func WriteLog(w io.Writer, title, log string) {
	fmt.Fprintf(w, "──── %s\n%s\n", title, Tail(log, 60))
}

// WriteControllerLog writes the end of the log of the replica at Endpoint.
func (c *ControlPlane) WriteControllerLog(w io.Writer) {
	if controller := c.Controller(); controller != nil {
		WriteLog(w, "the controller's log", controller.Log())
	}
}

// WriteLogs writes what explains a failure on the host: its journal, the machine's and `berth status`.
func (h *Host) WriteLogs(w io.Writer) {
	if up := h.Run("true"); up.Code != 0 {
		WriteLog(w, up.Stderr+"; its console", h.console())
		return
	}
	for _, command := range [][]string{
		{"journalctl", "--no-pager", "--no-hostname", "--lines=60"},
		{BerthPath, "logs", "containerd"},
		{BerthPath, "logs", "kubelet"},
		{BerthPath, "status"},
	} {
		result := h.Run(append([]string{"timeout", "30s"}, command...)...)
		WriteLog(w, h.Hostname+": "+strings.Join(command, " "), result.Stdout+result.Stderr)
	}
}

func (h *Host) console() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.boot == nil {
		return ""
	}
	return h.boot.Log()
}

// Dist makes what Berth is handed out as: packages, archives, manual pages and completions. It runs at the top of the
// source tree, and takes VERSION and SOURCE_DATE_EPOCH from the environment. The same source, Go and values of those
// two give the same bytes.
package main

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth-project/berth/internal/version"
)

// stamp is all that the files say about their making.
type stamp struct {
	Version string
	Time    time.Time
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run() error {
	s := stamp{Version: cmp.Or(os.Getenv("VERSION"), version.Version), Time: time.Now().UTC()}
	if epoch := os.Getenv("SOURCE_DATE_EPOCH"); epoch != "" {
		seconds, err := strconv.ParseInt(epoch, 10, 64)
		if err != nil {
			return fmt.Errorf("SOURCE_DATE_EPOCH must be seconds since 1970, and is %q", epoch)
		}
		s.Time = time.Unix(seconds, 0).UTC()
	}

	all := &cobra.Command{Use: "release DIR", Short: "Replace DIR with all the files of a release", Args: cobra.ExactArgs(1)}
	url := all.Flags().String("url", "", "the `folder` from which krew is to download")
	all.RunE = func(_ *cobra.Command, args []string) error {
		return release{stamp: s, URL: *url, build: s.compile}.write(args[0])
	}
	root := &cobra.Command{Use: "dist", SilenceUsage: true, SilenceErrors: true}
	root.AddCommand(all, &cobra.Command{
		Use:   "package PROGRAM FILE",
		Short: "Pack a berth that was built for this machine as FILE, which ends in .deb or .rpm",
		Args:  cobra.ExactArgs(2),
		RunE:  func(_ *cobra.Command, args []string) error { return s.pack(args[0], runtime.GOARCH, args[1]) },
	}, &cobra.Command{
		Use:   "share DIR",
		Short: "Write manual pages and completions below a folder such as /usr/local/share",
		Args:  cobra.ExactArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return s.share(args[0]) },
	})
	return root.Execute()
}

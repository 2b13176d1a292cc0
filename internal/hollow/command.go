package hollow

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/klog/v2"

	"github.com/berth-project/berth/internal/cli/versioncmd"
	"github.com/berth-project/berth/internal/controllerlink"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/textfile"
	"github.com/berth-project/berth/internal/version"
)

// descriptorsEach is what a machine has open at most: the connections of its agent, of that agent's watch on the Node,
// and of its kubelet.
const descriptorsEach = 3

type flags struct {
	Fleet
	capacity            []string
	badImage, tokenFile string
	verbose             bool
}

// Command is the command line of berth-hollow.
func Command() *cobra.Command {
	var f flags
	cmd := &cobra.Command{
		Use:   "berth-hollow URL --ca-hash sha256:HASH --count N",
		Short: "Run many real agents on simulated hosts, to rehearse against a control plane",
		Long: `Run real agents on simulated hosts. Each becomes a Machine and a Node of the cluster whose controller is at URL, and
carries out operations and rollouts. It needs no root, pulls nothing and runs no container.

The Nodes have the label and the NoSchedule taint ` + Key + `.`,
		Example: `  kubectl berth token create --uses 500 --allow-key-file --label fleet=hollow
  BERTH_TOKEN=berth_… berth-hollow https://berth.example.com:8443 --ca-hash sha256:… --count 500 --update-failures 0.01`,
		Version: version.Get().String(), Args: cobra.ExactArgs(1), SilenceUsage: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			f.Controller.URL = strings.TrimSuffix(args[0], "/")
			return f.run(cmd)
		},
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.StringVar(&f.Controller.CAHash, "ca-hash", "", "`hash` of the controller's CA")
	set.StringVar(&f.Token, "token", "", "join `token` that allows key files (default: $BERTH_TOKEN)")
	set.StringVar(&f.tokenFile, "token-file", "", "read the join token from this `file`")
	set.IntVar(&f.Count, "count", 10, "how many machines to run")
	set.StringVar(&f.Prefix, "name-prefix", "hollow-", "`text` before each machine's number")
	set.IntVar(&f.First, "first", 0, "`number` of the first machine, for a fleet in several processes")
	set.Float64Var(&f.PerSecond, "per-second", 0, "how many machines to switch on each second (default: all at once)")
	set.StringVar(&f.StateDir, "state-dir", "", "`folder` that keeps their keys and journals for another run (default: a temporary one)")
	set.StringSliceVar(&f.capacity, "capacity", nil, "`RESOURCE=AMOUNT` of each Node, over cpu=8, memory=32Gi and pods=110; may be repeated")
	set.DurationVar(&f.Heartbeat, "heartbeat", 10*time.Second, "time between two renewals of a Node's lease")
	set.BoolVar(&f.Pods, "pods", true, "call a Node's pods running, and end those that are deleted")
	set.DurationVar(&f.PullDelay, "pull-delay", 5*time.Second, "how long a pull takes")
	set.DurationVar(&f.StartDelay, "start-delay", 2*time.Second, "how long a kubelet takes to start")
	set.DurationVar(&f.RebootDelay, "reboot-delay", 30*time.Second, "how long a host takes to reboot")
	set.Float64Var(&f.PullFailures, "pull-failures", 0, "`share` of pulls that break off, from 0 to 1")
	set.Float64Var(&f.UpdateFailures, "update-failures", 0, "`share` of repaves after which the kubelet keeps crashing, from 0 to 1")
	set.StringVar(&f.badImage, "bad-image", "", "regular `expression` for the images with which it always does")
	set.BoolVarP(&f.verbose, "verbose", "v", false, "log all that the agents do")
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(versioncmd.Command())
	return cmd
}

func (f *flags) run(cmd *cobra.Command) (err error) {
	if err := f.complete(); err != nil {
		return err
	}
	if err := (controllerlink.Controller{URL: f.Controller.URL, CAHash: f.Controller.CAHash}).Probe(cmd.Context()); err != nil {
		return err
	}
	if f.StateDir == "" {
		if f.StateDir, err = os.MkdirTemp("", "berth-hollow-"); err != nil {
			return err
		}
		defer os.RemoveAll(f.StateDir)
	} else if f.StateDir, err = filepath.Abs(f.StateDir); err != nil {
		return err
	}
	if !f.verbose {
		slog.SetDefault(slog.New(newDigest(cmd.ErrOrStderr())))
	}
	klog.SetSlogLogger(slog.Default())
	fmt.Fprintf(cmd.ErrOrStderr(), "Running %d machines. Their Machines and Nodes stay when this ends; `kubectl berth remove` takes them out while it runs.\n", f.Count)
	return f.Run(cmd.Context())
}

// complete names every flag that is wrong.
func (f *flags) complete() error {
	var wrong []error
	check := func(flag string, err error) {
		if err != nil {
			wrong = append(wrong, fmt.Errorf("--%s: %w", flag, err))
		}
	}
	want := func(flag string, ok bool, what string) {
		if !ok {
			check(flag, errors.New("must be "+what))
		}
	}
	hash, err := enroll.ParseHash(f.Controller.CAHash)
	check("ca-hash", err)
	f.Controller.CAHash = string(hash)
	if f.tokenFile != "" {
		want("token-file", f.Token == "", "left out beside --token")
		text, err := textfile.Read(f.tokenFile)
		check("token-file", err)
		f.Token = string(text)
		want("token-file", err != nil || strings.TrimSpace(f.Token) != "", "a file that holds a token")
	}
	if f.Token = cmp.Or(f.Token, os.Getenv("BERTH_TOKEN")); f.Token != "" {
		f.Token, err = enroll.NormalizeToken(f.Token)
		check("token", err)
	}
	var limit syscall.Rlimit
	check("count", syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	most := int(min(limit.Cur, 1<<30)/descriptorsEach) - 100
	want("count", f.Count > 0 && f.Count <= most, fmt.Sprintf("from 1 to %d, for which `ulimit -n` has room", most))
	want("first", f.First >= 0, "0 or more")
	last := fmt.Sprintf("%s%04d", f.Prefix, max(f.First+f.Count, 0))
	name, err := enroll.NormalizeName(last)
	want("name-prefix", err == nil && name == last, "the start of a host name, in small letters")
	want("per-second", f.PerSecond >= 0, "0 or more")
	want("heartbeat", f.Heartbeat >= time.Second, "1s or more")
	want("pull-delay", f.PullDelay >= 0, "0 or more")
	want("start-delay", f.StartDelay >= 0, "0 or more")
	want("reboot-delay", f.RebootDelay >= 0, "0 or more")
	want("pull-failures", f.PullFailures >= 0 && f.PullFailures <= 1, "from 0 to 1")
	want("update-failures", f.UpdateFailures >= 0 && f.UpdateFailures <= 1, "from 0 to 1")
	if f.badImage != "" {
		f.BadImage, err = regexp.Compile(f.badImage)
		check("bad-image", err)
	}
	f.Capacity = corev1.ResourceList{}
	for _, pair := range append([]string{"cpu=8", "memory=32Gi", "pods=110"}, f.capacity...) {
		name, text, _ := strings.Cut(pair, "=")
		amount, err := resource.ParseQuantity(text)
		want("capacity", err == nil && amount.Sign() >= 0 && len(validation.IsQualifiedName(name)) == 0, fmt.Sprintf("like nvidia.com/gpu=8, and not %q", pair))
		f.Capacity[corev1.ResourceName(name)] = amount
	}
	return errors.Join(wrong...)
}

package plugin

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/operation"
)

const (
	// defaultTTL lets somebody read on Monday what failed on Friday.
	defaultTTL = 7 * 24 * time.Hour
	ttlNever   = "never"
)

// parameterFlags names the flag of each parameter.
var parameterFlags = map[string]string{
	operation.ParamDrain:        "drain",
	operation.ParamDrainTimeout: "drain-timeout",
	operation.ParamForce:        "force",
	operation.ParamPurge:        "purge",
	operation.ParamDownloadURL:  "agent-url",
	operation.ParamSHA256:       "agent-sha256",

	operation.ParamSettle:        "settle",
	operation.ParamHealthTimeout: "health-timeout",
	operation.ParamUpTo:          "up-to",

	operation.ParamBMCTimeout:      "bmc-timeout",
	operation.ParamShutdownTimeout: "shutdown-timeout",
	operation.ParamBootTimeout:     "boot-timeout",
	operation.ParamStallTimeout:    "stall-timeout",
	operation.ParamJoinTimeout:     "join-timeout",
}

// order is the command line of a command that makes a MachineOperation.
type order struct {
	cmd  *cobra.Command
	kube *genericclioptions.ConfigFlags
	kind v1alpha3.OperationKind

	selector, maxUnavailable, ttl                string
	startDeadline, timeout                       time.Duration
	continueOnFailure, hard, noWait, dryRun, yes bool

	format *output.Format

	// read makes these of the flags.
	op         *v1alpha3.MachineOperation
	parameters operation.Parameters
}

func newOrder(kube *genericclioptions.ConfigFlags, kind v1alpha3.OperationKind, cmd *cobra.Command) *order {
	o := &order{cmd: cmd, kube: kube, kind: kind}
	cmd.Use += " (MACHINE | -l SELECTOR)"
	cmd.Long += "\n\nCtrl-C stops only the waiting. To cancel, delete the MachineOperation."
	cmd.RunE = func(_ *cobra.Command, args []string) error { return o.run(args) }
	cmd.ValidArgsFunction = completeName(kube, machinesResource)

	f := cmd.Flags()
	f.StringVarP(&o.selector, "selector", "l", "", "act on the Machines whose labels match `SELECTOR`")
	f.StringVar(&o.maxUnavailable, "max-unavailable", "1", "with -l: how many Machines may be down at once, as a `number` or a percentage")
	f.BoolVar(&o.continueOnFailure, "continue-on-failure", false, "with -l: go on after a failure, until as many have failed as --max-unavailable allows")
	if operation.InHost(kind) && operation.Disrupts(kind) {
		defaults, _ := operation.Parse(kind, nil)
		f.Bool(parameterFlags[operation.ParamDrain], defaults.Drain, "evict the node's pods first, honouring PodDisruptionBudgets")
		f.Duration(parameterFlags[operation.ParamDrainTimeout], operation.DefaultDrainTimeout, "limit on the drain")
		f.Bool(parameterFlags[operation.ParamForce], false, "delete the pods that are left at --drain-timeout, instead of failing")
	}
	if kind == v1alpha3.OperationAgentReset {
		f.Bool(parameterFlags[operation.ParamPurge], false, "also delete the workload data that the node kept on the host, and the host's key file")
	}
	f.DurationVar(&o.startDeadline, "start-deadline", 0, "fail if a host has not started this long after its turn came (default 1h)")
	f.StringVar(&o.ttl, "ttl", defaultTTL.String(), "keep the finished operation for this `duration`; \""+ttlNever+"\" does not delete it")
	f.BoolVar(&o.noWait, "no-wait", false, "create the operation, print its name and return")
	f.DurationVar(&o.timeout, "timeout", 0, "stop waiting after this long; the operation goes on (default: wait until it ends)")
	f.BoolVar(&o.dryRun, "dry-run", false, "print the operation's manifest, without asking or changing the cluster")
	o.format = output.Flag(cmd)
	f.BoolVarP(&o.yes, "yes", "y", false, "do destructive work without asking")
	return o
}

// read checks the whole command line, adding to the caller's mistakes, and makes the operation.
func (o *order) read(args []string, ms mistakes) error {
	spec := v1alpha3.MachineOperationSpec{OperationKind: o.kind}
	if err := o.readTarget(args, &spec, &ms); err != nil {
		return err
	}
	o.readParameters(&spec, &ms)

	var err error
	if o.cmd.Flags().Changed("start-deadline") {
		spec.StartDeadlineSeconds, err = seconds(o.startDeadline, time.Second)
		ms.check("start-deadline", err)
	}
	if !strings.EqualFold(o.ttl, ttlNever) {
		if ttl, err := time.ParseDuration(o.ttl); err != nil {
			ms.check("ttl", errors.New("must be a time such as 0, 90s or 48h, or "+ttlNever))
		} else {
			spec.TTLSecondsAfterFinished, err = seconds(ttl, 0)
			ms.check("ttl", err)
		}
	}
	if o.timeout != 0 {
		ms.check("timeout", checkPositive(o.timeout))
	}
	if o.noWait {
		o.refuse(&ms, "has no effect with --no-wait", "timeout")
	}

	o.op = newOperation(o.cmd, spec)
	return ms.err()
}

// newOperation makes the name itself, since `kubectl apply` does not take generateName.
func newOperation(cmd *cobra.Command, spec v1alpha3.MachineOperationSpec) *v1alpha3.MachineOperation {
	name := strings.TrimRight(fmt.Sprintf("%.54s", cmd.Name()+"-"+spec.MachineRef), ".-") + "-" + rand.String(8)
	op := &v1alpha3.MachineOperation{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}
	op.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind("MachineOperation"))
	return op
}

func checkMachineName(name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%.80q cannot be the name of a Machine; `kubectl get machines` lists them", name)
	}
	return nil
}

// refuse makes a mistake of each of these flags that was given.
func (o *order) refuse(ms *mistakes, why string, flags ...string) {
	for _, flag := range flags {
		if o.cmd.Flags().Changed(flag) {
			ms.check(flag, errors.New(why))
		}
	}
}

func (o *order) readTarget(args []string, spec *v1alpha3.MachineOperationSpec, ms *mistakes) (err error) {
	switch bySelector := o.cmd.Flags().Changed("selector"); {
	case bySelector && len(args) == 0:
		spec.MachineSelector, err = parseSelector(o.selector)
		ms.check("selector", err)
		budget, err := parseBudget(o.maxUnavailable)
		ms.check("max-unavailable", err)
		if o.cmd.Flags().Changed("max-unavailable") {
			spec.MaxUnavailable = budget
		}
		if o.continueOnFailure && err == nil && *budget == intstr.FromInt32(1) {
			ms.check("continue-on-failure", errors.New("has no effect with a budget of 1, which the first failure uses up; raise --max-unavailable"))
		}
		spec.ContinueOnFailure = o.continueOnFailure
	case !bySelector && len(args) == 1:
		spec.MachineRef = args[0]
		if err := checkMachineName(spec.MachineRef); err != nil {
			return err
		}
		o.refuse(ms, "has no effect without --selector", "max-unavailable", "continue-on-failure")
	default:
		return fmt.Errorf("give either one MACHINE or -l SELECTOR\nSee `%s --help`", o.cmd.CommandPath())
	}
	return nil
}

func (o *order) readParameters(spec *v1alpha3.MachineOperationSpec, ms *mistakes) {
	given := map[string]string{}
	for key, flag := range parameterFlags {
		if o.cmd.Flags().Changed(flag) {
			given[key] = o.cmd.Flag(flag).Value.String()
		}
	}
	drop := func(why string, keys ...string) {
		for _, key := range keys {
			if _, ok := given[key]; ok {
				ms.check(parameterFlags[key], errors.New(why))
				delete(given, key)
			}
		}
	}
	if o.hard {
		spec.OperationKind = v1alpha3.OperationHostHardReboot
		if given[operation.ParamDrain] == "false" {
			delete(given, operation.ParamDrain)
		}
		drop("does not go with --hard, which cuts the power without a drain", operation.ParamDrain, operation.ParamDrainTimeout, operation.ParamForce)
	} else if operation.InHost(o.kind) {
		drop("has no effect without --hard", operation.ParamBMCTimeout)
	}
	if len(given) > 0 {
		spec.Parameters = given
	}
	var err error
	if o.parameters, err = operation.Parse(spec.OperationKind, given); err != nil {
		*ms = append(*ms, strings.Split(inFlagTerms(err.Error()), "; ")...)
	}
}

var wordOfMessage = regexp.MustCompile(`parameters? |\w+`)

// inFlagTerms rewords what is wrong with parameters for somebody who typed flags.
func inFlagTerms(message string) string {
	return wordOfMessage.ReplaceAllStringFunc(message, func(word string) string {
		if flag, ok := parameterFlags[word]; ok {
			return "--" + flag
		}
		if strings.HasPrefix(word, "parameter") {
			return ""
		}
		return word
	})
}

func parseBudget(text string) (*intstr.IntOrString, error) {
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.ParseInt(digits, 10, 32)
	if err != nil || n < 1 || (percent && n > 100) {
		return nil, errors.New("must be a number from 1, or a percentage from 1% to 100%")
	}
	if percent {
		return new(intstr.FromString(fmt.Sprintf("%d%%", n))), nil
	}
	return new(intstr.FromInt32(int32(n))), nil
}

// seconds rounds up.
func seconds(d, least time.Duration) (*int32, error) {
	if d < least || d > math.MaxInt32*time.Second {
		return nil, fmt.Errorf("must be from %s to 68 years", least)
	}
	return new(int32(math.Ceil(d.Seconds()))), nil
}

package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/util/retry"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/cli/output"
	"github.com/berth-project/berth/internal/rollout"
)

// controlManager owns status.control, and nothing that a manifest holds.
const controlManager = fieldManager + "-rollout"

// controlRetries outlast a controller that is busy writing the same status, or making a version: about half a minute.
var controlRetries = wait.Backoff{Duration: 20 * time.Millisecond, Factor: 1.2, Jitter: 0.2, Steps: 32}

// steering is one change of a rollout's control.
type steering struct {
	lineage
	cmd     *cobra.Command
	cluster *cluster
	// next starts as what is stored.
	next v1alpha3.RolloutControl
	said []string
}

func (s *steering) tell(format string, args ...any) {
	s.said = append(s.said, fmt.Sprintf(format, args...))
}

// line spells another rollout command for the same configuration.
func (s *steering) line(verb string, flags ...string) string {
	return kubectlLine(s.cmd, append([]string{"berth", "rollout", verb, s.Name}, flags...)...)
}

type controlReport struct {
	Name    string                  `json:"name"`
	Changed bool                    `json:"changed"`
	Control v1alpha3.RolloutControl `json:"control"`
	Message string                  `json:"message"`
}

// steer makes cmd store what decide makes of the control. If the configuration changes meanwhile, it decides again.
func steer(kube *genericclioptions.ConfigFlags, cmd *cobra.Command, decide func(*steering) error) *cobra.Command {
	format := output.Flag(cmd)
	cmd.ValidArgsFunction = completeName(kube, configurationsResource)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := configurationName(cmd, args)
		if err != nil {
			return err
		}
		c, err := connect(kube)
		if err != nil {
			return err
		}
		var report controlReport
		passing := func(err error) bool { return apierrors.IsConflict(err) || errors.Is(err, errEditUnseen) }
		err = retry.OnError(controlRetries, passing, func() error {
			l, err := c.lineage(cmd, name)
			if err != nil {
				return err
			}
			s := &steering{lineage: l, cmd: cmd, cluster: c, next: l.control()}
			if err := decide(s); err != nil {
				return fmt.Errorf("nothing was done: %w", err)
			}
			report = controlReport{name, !equality.Semantic.DeepEqual(s.next, l.control()), s.next, strings.Join(s.said, "\n")}
			if !report.Changed {
				return nil
			}
			return c.storeControl(s)
		})
		if err != nil {
			return err
		}
		return output.Print(cmd.OutOrStdout(), *format, report, func(w io.Writer, r controlReport) { fmt.Fprintln(w, r.Message) })
	}
	return cmd
}

func (c *cluster) storeControl(s *steering) error {
	var patch struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   struct {
			// None of these is omitted, since a merge patch removes a field by null.
			Control struct {
				Paused    bool                  `json:"paused"`
				ResumedAt *metav1.Time          `json:"resumedAt"`
				Undo      *v1alpha3.RolloutUndo `json:"undo"`
			} `json:"control"`
		} `json:"status"`
	}
	patch.Metadata.ResourceVersion = s.ResourceVersion
	control := &patch.Status.Control
	control.Paused, control.ResumedAt, control.Undo = s.next.Paused, s.next.ResumedAt, s.next.Undo
	body, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = c.dynamic.Resource(configurationsResource).Patch(s.cmd.Context(), s.Name, types.MergePatchType, body,
		metav1.PatchOptions{FieldManager: controlManager, FieldValidation: metav1.FieldValidationStrict}, "status")
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("nothing was done: %w\nAsk for the right to patch machineconfigurations/status", err)
	case err != nil:
		return fmt.Errorf("write the status of %s: %w\nIt is safe to run the command again", s.Name, err)
	}
	return nil
}

func rolloutPauseCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return steer(kube, &cobra.Command{
		Use:   "pause NAME",
		Short: "Begin no more updates",
		Long: `Begin no more updates, and hand out no newer version, until ` + "`rollout resume`" + `. The pause is kept in the
configuration's status, so applying the manifest again does not lift it.`,
		Example: "  kubectl berth rollout pause workers",
	}, (*steering).pause)
}

func (s *steering) pause() error {
	if s.next.Paused {
		s.tell("The rollout of %s is already paused.", s.Name)
	} else {
		s.tell("Paused the rollout of %s. No update begins, and a node that is already switching finishes.", s.Name)
	}
	s.next.Paused = true
	s.tell("To go on: %s", s.line("resume"))
	return nil
}

func rolloutResumeCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	return steer(kube, &cobra.Command{
		Use:     "resume NAME",
		Short:   "Go on after a pause, or try a halted version again",
		Long:    "Lift a pause, and set aside the failures so far, so that a halted version is tried again. An undo stays in force.",
		Example: "  kubectl berth rollout resume workers",
	}, (*steering).resume)
}

func (s *steering) resume() error {
	f, err := s.cluster.fleet(s.cmd.Context())
	if err != nil {
		return err
	}
	// Times are stored in whole seconds, and a failure in this very second is meant too.
	at := s.cluster.clock.now().Truncate(time.Second)
	found, _ := rollout.Survey(f, s.Name, at)
	if !found.FailedAt.Before(at) {
		at = found.FailedAt.Truncate(time.Second).Add(time.Second)
	}
	if before := s.next.ResumedAt; before != nil && before.After(at) && before.Sub(at) < time.Minute {
		at = before.Time
	}
	switch {
	case found.Reason == v1alpha3.RolloutHalted:
		s.tell("Resumed the rollout of %s. What has failed is tried again.", s.Name)
	case s.next.Paused:
		s.tell("Resumed the rollout of %s.", s.Name)
	default:
		s.tell("The rollout of %s was not paused. Machines that were passed over are tried again now.", s.Name)
	}
	if undo := s.undo(); undo != nil {
		s.tell("The undo to version %d still holds. To lift it: %s", undo.To, s.line("undo", "--lift"))
	}
	s.next.Paused, s.next.ResumedAt = false, new(metav1.NewTime(at))
	return nil
}

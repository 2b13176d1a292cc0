package plugin

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
)

var errEditUnseen = errors.New("the controller has not yet seen the latest edit, which decides where an undo goes and could end it at once; " +
	"check that the controller runs, and try again")

func rolloutUndoCommand(kube *genericclioptions.ConfigFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo NAME",
		Short: "Take the Machines back to an earlier version",
		Long: `Make an earlier version the target, and lift a pause. The manifest is left as it is, and applying it again changes
nothing: the undo holds until the template is next changed, or until --lift. A second undo goes no further back.`,
		Example: "  kubectl berth rollout undo workers\n  kubectl berth rollout undo workers --to-version 3\n  kubectl berth rollout undo workers --lift",
	}
	to := cmd.Flags().Int32("to-version", 0, "the `number` of the version (default: the newest one before the target that was deployed and has not failed)")
	lift := cmd.Flags().Bool("lift", false, "end an undo, so that the template counts again")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		var ms mistakes
		if cmd.Flags().Changed("to-version") && *lift {
			ms.check("to-version", errors.New("does not go with --lift"))
		} else if cmd.Flags().Changed("to-version") {
			ms.check("to-version", checkVersionNumber(*to))
		}
		return ms.err()
	}
	return steer(kube, cmd, func(s *steering) error {
		if *lift {
			s.lift()
			return nil
		}
		return s.goBack(*to)
	})
}

func checkVersionNumber(number int32) error {
	if number < 1 {
		return errors.New("must be a version's number, from 1")
	}
	return nil
}

// goBack chooses the version itself if number is zero.
func (s *steering) goBack(number int32) error {
	if s.accepted() == nil {
		return errEditUnseen
	}
	if number == 0 {
		var found bool
		if number, found = s.lastGood(); !found {
			return fmt.Errorf("%s has no earlier version that was deployed and has not failed; see `%s`, or correct the template", s.Name, s.line("history"))
		}
	}
	v := s.version(number)
	switch {
	case v == nil:
		return s.noSuchVersion(s.cmd, number)
	case number == s.latest() && s.undo() != nil:
		return fmt.Errorf("version %d is the latest of %s. To return to it: %s", number, s.Name, s.line("undo", "--lift"))
	case number == s.latest():
		return fmt.Errorf("version %d is the latest of %s, so there is nothing to undo; see `%s`", number, s.Name, s.line("history"))
	case !v.Status.Deployed:
		return fmt.Errorf("no Machine was ever given version %d of %s; see `%s`", number, s.Name, s.line("history"))
	}

	if undo := s.undo(); undo != nil && undo.To == number {
		s.tell("%s already goes back to version %d.", s.Name, number)
	} else {
		s.tell("%s goes back to version %d (%s).", s.Name, number, brief.OneLine(assign.ImageOf(v.Spec.Template)))
		s.next.Undo = &v1alpha3.RolloutUndo{From: s.latest(), To: number}
	}
	if s.next.Paused {
		s.next.Paused = false
		s.tell("The pause is lifted.")
	}
	if s.halts(number) {
		s.tell("That version has failed before, so no Machine is taken to it until: %s", s.line("resume"))
	}
	if s.Spec.UpdateStrategy.Type != v1alpha3.RollingUpdateStrategy {
		s.tell("Under OnDelete, a Machine that needs a repave for this waits until its Node is cordoned and deleted.")
	}
	s.tell("This holds until the template is next changed, also while the manifest is applied again.")
	s.tell("To follow it: %s\nTo lift it:   %s", s.line("status"), s.line("undo", "--lift"))
	return nil
}

// lastGood is where a plain undo goes. It counts from the target, since a newer version may be tried by a pin alone.
func (l lineage) lastGood() (number int32, found bool) {
	before := assign.Target(l.MachineConfiguration, l.versions)
	if undo := l.control().Undo; undo != nil && undo.To == before {
		before++ // A second undo goes no further back.
	}
	if v := l.versions.WayBack(l.MachineConfiguration, before); v != nil {
		return v.Spec.Version, true
	}
	return 0, false
}

func (s *steering) lift() {
	if s.undo() == nil {
		s.tell("No undo of %s is in force.", s.Name)
		return
	}
	s.next.Undo = nil
	s.tell("Lifted the undo: %s follows its template again, which is version %d.", s.Name, s.latest())
	if s.next.Paused {
		s.tell("The rollout is paused until: %s", s.line("resume"))
	} else if s.halts(s.latest()) {
		s.tell("That version has failed, so the rollout is halted until you correct the template, or run: %s", s.line("resume"))
	}
}

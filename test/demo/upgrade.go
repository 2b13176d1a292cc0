package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/test/lab/rig"
)

// manifest is left for the user to edit. Commands run in the source tree's root.
const manifest = ".demo/workers.yaml"

var followRollout = []string{"berth", "rollout", "status", "workers", "--timeout=" + patience.String()}

func (t *tour) configure(ctx context.Context) error {
	image, err := t.cluster.PushNodeImage(ctx, "v"+rig.OlderKubernetes, rig.OlderKubernetes, nil)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := templates.ExecuteTemplate(&text, "workers.yaml", image.Ref); err != nil {
		return err
	}
	if err := os.WriteFile(t.folder.path("workers.yaml"), []byte(text.String()), 0o644); err != nil {
		return err
	}
	if err := t.shell("cat", manifest); err != nil {
		return err
	}
	return t.kubectl([]string{"apply", "-f", manifest})
}

func (t *tour) upgrade(context.Context) error {
	if err := t.edit("v"+rig.OlderKubernetes, "v"+parts.KubernetesVersion); err != nil {
		return err
	}
	return t.kubectl(
		[]string{"berth", "rollout", "plan", "-f", manifest},
		[]string{"apply", "-f", manifest},
		followRollout,
		[]string{"get", "nodes"},
	)
}

func (t *tour) rollBack(context.Context) error {
	if err := t.edit("Percent: 90", "Percent: 900"); err != nil {
		return err
	}
	if err := t.kubectl([]string{"apply", "-f", manifest}); err != nil {
		return err
	}
	if out, _ := t.kubectlOutput(followRollout...); !strings.Contains(out, "halted") {
		return errors.New("the rollout should have halted")
	}
	fmt.Fprintln(t.out, "\nThe host has gone back by itself, and no other host would have been touched.")
	return t.kubectl(
		[]string{"wait", "--for=condition=Ready", "--timeout=" + patience.String(), "node/" + hostName, "pod/hello"},
		[]string{"berth", "rollout", "undo", "workers"},
		followRollout,
		[]string{"berth", "rollout", "history", "workers"},
	)
}

func (t *tour) edit(from, to string) error {
	return t.shell("sed", "-i", "s/"+from+"/"+to+"/", manifest)
}

func (t *tour) shell(args ...string) error {
	_, err := t.show("$ "+shellLine(args), exec.Command(args[0], args[1:]...))
	return err
}

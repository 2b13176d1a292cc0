package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/berth-project/berth/internal/parts"
	"github.com/berth-project/berth/test/lab/rig"
)

const (
	hostName = "demo-host"
	// localDNS is where the machine's CoreDNS answers pods.
	localDNS = "169.254.10.11"
	patience = 3 * time.Minute
)

type tour struct {
	folder  folder
	run     *rig.Run
	out     io.Writer
	cluster *rig.Cluster
	host    *rig.Host
	token   rig.Token
}

func (t *tour) give(ctx context.Context) error {
	steps := []struct {
		title string
		do    func(context.Context) error
	}{
		{"Build Berth", t.build},
		{"Start a Kubernetes control plane, in a network of its own", t.startCluster},
		{"Install Berth", t.install},
		{"Boot a Debian 12 host with a software TPM", t.bootHost},
		{"Make a Site, since this cluster has no CNI", t.makeSite},
		{"Say what the fleet runs: Kubernetes " + rig.OlderKubernetes, t.configure},
		{"Describe the Machine, and make a join token for it", t.invite},
		{"Join the host", t.join},
		{"Run a pod", t.runPod},
		{"Resolve a name from the pod, through the machine's CoreDNS", t.resolve},
		{"Upgrade to Kubernetes " + parts.KubernetesVersion + ", by editing one line", t.upgrade},
		{"Make a mistake that crashes the kubelet, and watch the host roll back", t.rollBack},
	}
	for i, step := range steps {
		fmt.Fprintf(t.out, "\n==> %d/%d %s\n", i+1, len(steps), step.title)
		if err := step.do(ctx); err != nil {
			if ctx.Err() == nil {
				t.showLogs()
			}
			return fmt.Errorf("step %d: %w", i+1, err)
		}
	}
	return templates.ExecuteTemplate(t.out, "farewell.txt", hostName)
}

func (t *tour) build(context.Context) error {
	fmt.Fprintln(t.out, "\n$ make build")
	_, err := t.run.Program("berth")
	return err
}

func (t *tour) startCluster(ctx context.Context) (err error) {
	if t.cluster, err = t.run.NewCluster(ctx, parts.KubernetesVersion); err != nil {
		return err
	}
	if err := t.cluster.DropPodNetwork(ctx); err != nil {
		return err
	}
	if err := t.folder.writeTools(t.run, t.cluster); err != nil {
		return err
	}
	return t.kubectl([]string{"version"})
}

func (t *tour) install(context.Context) error {
	if err := t.kubectl(append([]string{"berth"}, t.cluster.InstallArgs()...)); err != nil {
		return err
	}
	controller, err := t.cluster.StartController()
	if err != nil {
		return err
	}
	fmt.Fprintf(t.out, "\nberth-controller now runs beside the cluster with that kubeconfig, at %s.\n", controller.URL)
	return nil
}

func (t *tour) bootHost(ctx context.Context) (err error) {
	if t.host, err = t.cluster.NewHost(ctx, rig.HostOptions{Hostname: hostName}); err != nil {
		return err
	}
	if err := t.folder.writeHostScript(t.host); err != nil {
		return err
	}
	return t.onHost("ls", "-lh", rig.BerthPath, rig.TPMSocket)
}

func (t *tour) makeSite(context.Context) error {
	return t.kubectl([]string{"berth", "site", "create", "demo", "--node-cidr", rig.Network, "--pod-cidr", rig.PodCIDR})
}

func (t *tour) invite(context.Context) error {
	var machine strings.Builder
	if err := templates.ExecuteTemplate(&machine, "machine.yaml", hostName); err != nil {
		return err
	}
	apply := t.cluster.Kubectl("apply", "-f", "-")
	apply.Stdin = strings.NewReader(machine.String())
	if _, err := t.show("$ kubectl apply -f - <<EOF\n"+machine.String()+"EOF", apply); err != nil {
		return err
	}
	out, err := t.kubectlOutput("berth", "token", "create", "--machine", hostName, "-o", "json")
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(out), &t.token)
}

func (t *tour) join(context.Context) error {
	began := time.Now()
	if err := t.onHost(append([]string{rig.BerthPath}, t.host.JoinArgs(t.token)...)...); err != nil {
		return err
	}
	fmt.Fprintf(t.out, "\nFrom `berth join` to Ready took %.1f s.\n", time.Since(began).Seconds())
	return t.kubectl(
		[]string{"wait", "--for=condition=Ready", "--timeout=" + patience.String(), "node/" + hostName, "machine/" + hostName},
		[]string{"get", "machines,nodes,sites"},
	)
}

func (t *tour) runPod(context.Context) error {
	return t.kubectl(
		[]string{"run", "hello", "--image", rig.Busybox},
		[]string{"wait", "--for=condition=Ready", "--timeout=" + patience.String(), "pod/hello"},
		[]string{"get", "pods", "--all-namespaces", "-o", "wide"},
	)
}

func (t *tour) resolve(context.Context) error {
	lookUp := []string{"exec", "hello", "--", "nslookup", "kubernetes.default.svc.cluster.local", localDNS}
	// The answer needs kube-proxy's rules and the kubelet's serving certificate, which may each be a moment behind.
	if err := rig.Poll(patience, func() error { return t.run.Do(t.cluster.Kubectl(lookUp...)).Err() }); err != nil {
		return err
	}
	return t.kubectl([]string{"exec", "hello", "--", "cat", "/etc/resolv.conf"}, lookUp)
}

func (t *tour) kubectl(commands ...[]string) error {
	for _, args := range commands {
		if _, err := t.kubectlOutput(args...); err != nil {
			return err
		}
	}
	return nil
}

// kubectlOutput runs the very kubectl that the user is left with.
func (t *tour) kubectlOutput(args ...string) (string, error) {
	cmd := exec.Command(t.folder.path("bin/kubectl"), args...)
	cmd.Env = t.cluster.Kubectl().Env
	return t.show("$ kubectl "+shellLine(args), cmd)
}

func (t *tour) onHost(args ...string) error {
	cmd, err := t.host.Command(args...)
	if err != nil {
		return err
	}
	_, err = t.show(hostName+"# "+shellLine(args), cmd)
	return err
}

// show prints a command line, and the command's output as it comes.
func (t *tour) show(line string, cmd *exec.Cmd) (stdout string, err error) {
	fmt.Fprintf(t.out, "\n%s\n", line)
	cmd.Stdout, cmd.Stderr = t.out, t.out
	result := t.run.Do(cmd)
	if result.Code != 0 {
		return result.Stdout, fmt.Errorf("that command ended with code %d", result.Code)
	}
	return result.Stdout, nil
}

func (t *tour) showLogs() {
	if t.host != nil {
		t.host.WriteLogs(t.out)
	}
	if t.cluster != nil {
		t.cluster.WriteControllerLog(t.out)
	}
}

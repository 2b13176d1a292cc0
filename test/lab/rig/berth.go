package rig

import (
	"encoding/json"
	"fmt"
	"net"
	"os/exec"
)

// Plugin prepares a command of the built kubectl-berth that acts as the administrator.
func (c *ControlPlane) Plugin(args ...string) (*exec.Cmd, error) {
	plugin, err := c.run.Program("kubectl-berth")
	return c.asAdmin(plugin, args...), err
}

func (c *ControlPlane) plugin(args ...string) (string, error) {
	cmd, err := c.Plugin(args...)
	if err != nil {
		return "", err
	}
	result := c.run.Do(cmd)
	if err := result.Err(); err != nil {
		return "", fmt.Errorf("kubectl berth %s: %w", args[0], err)
	}
	return result.Stdout, nil
}

// ControllerKubeconfig is where Install has the plugin put the credentials of the controller's own ServiceAccount.
func (c *ControlPlane) ControllerKubeconfig() string { return c.path("controller.kubeconfig") }

// InstallArgs are the plugin's arguments that install Berth in this cluster.
func (c *ControlPlane) InstallArgs() []string {
	return append([]string{
		"install", "--endpoint", c.Endpoint, "--api-server", c.APIServer, "--node-image", c.NodeImage,
		"--controller-kubeconfig", c.ControllerKubeconfig(),
	}, c.installFlags...)
}

// Install installs Berth. The extra flags come last, so they override the lab's.
func (c *ControlPlane) Install(extraFlags ...string) error {
	_, err := c.plugin(append(c.InstallArgs(), extraFlags...)...)
	return err
}

// Token is what `kubectl berth token create -o json` prints.
type Token struct {
	ID       string `json:"id"`
	Token    string `json:"token"`
	Endpoint string `json:"endpoint"`
	CAHash   string `json:"caHash"`
}

// Token creates a join token.
func (c *ControlPlane) Token(createFlags ...string) (Token, error) {
	var token Token
	out, err := c.plugin(append([]string{"token", "create", "-o", "json"}, createFlags...)...)
	if err != nil {
		return token, err
	}
	return token, json.Unmarshal([]byte(out), &token)
}

// Controller is one replica of berth-controller.
type Controller struct {
	*Process
	// URL is where it enrols hosts, and HealthURL where it serves /healthz and /readyz.
	URL, HealthURL string
}

// Controller returns the replica that was last started at Endpoint, or nil.
func (c *ControlPlane) Controller() *Controller {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.controller
}

// StartController starts a replica with only the rights that Berth ships, and waits until it is ready. It listens at
// Endpoint if no other replica does, and otherwise on a port of its own.
func (c *ControlPlane) StartController(extraFlags ...string) (*Controller, error) {
	program, err := c.run.Program("berth-controller")
	if err != nil {
		return nil, err
	}
	var port, healthPort string
	if err := freePorts(&port, &healthPort); err != nil {
		return nil, err
	}
	if first := c.Controller(); first == nil || !first.Running() {
		port = c.endpointPort
	}
	listen, health := net.JoinHostPort(c.address, port), net.JoinHostPort(loopback, healthPort)
	replica := &Controller{URL: "https://" + listen, HealthURL: "http://" + health}
	args := []string{"--kubeconfig", c.ControllerKubeconfig(), "--listen", listen, "--health-listen", health}
	if replica.Process, err = c.serve(c.net.answers(replica.HealthURL+"/readyz"), program, append(args, extraFlags...)...); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replicas = append(c.replicas, replica.Process); port == c.endpointPort {
		c.controller = replica
	}
	return replica, nil
}

package rig

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

// secretForms are those of a join token, a ServiceAccount's token and a private key.
var secretForms = regexp.MustCompile(`berth_[a-z0-9]{8}_[a-z0-9]{26}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}|BEGIN [A-Z ]*PRIVATE KEY`)

// secretPasswords holds those that tests have given to the lab's servers.
var secretPasswords sync.Map

// findSecret returns an error that shows what leads up to the first secret in a text.
func findSecret(where, text string) error {
	at := -1
	if found := secretForms.FindStringIndex(text); found != nil {
		at = found[0]
	}
	for password := range secretPasswords.Range {
		at = max(at, strings.Index(text, password.(string)))
	}
	if at < 0 {
		return nil
	}
	return fmt.Errorf("there is a secret in %s, after: %s", where, text[max(0, at-200):at])
}

// FindSecrets searches the host's journal and its status. A host that is off has neither.
func (h *Host) FindSecrets() error {
	return findSecret("the journal or status of "+h.Hostname, h.Run("timeout", "1m", "sh", "-c", "journalctl --no-pager --output=cat; cat /run/berth/status.json").Stdout)
}

// FindSecrets searches every replica's log, all Events, and Berth's objects with their status.
func (c *ControlPlane) FindSecrets() (err error) {
	c.mu.Lock()
	replicas := c.replicas
	c.mu.Unlock()
	for _, replica := range replicas {
		err = errors.Join(err, findSecret("a controller's log", replica.Log()))
	}
	if !c.apiServer.Running() {
		return err
	}
	const kinds = "events,machines,machineoperations,machineconfigurations,machineconfigurationversions,joinrequests,trustpolicies,revokedkeys"
	listed := c.run.Do(c.Kubectl("get", kinds, "--all-namespaces", "--output=json"))
	return errors.Join(err, listed.Err(), findSecret("the cluster's Events or objects", listed.Stdout))
}

// FindSecretsOf searches one Machine, which may be gone before the cluster is.
func (c *ControlPlane) FindSecretsOf(machine string) error {
	return findSecret("Machine "+machine, c.run.Do(c.Kubectl("get", "machine", machine, "--output=json", "--request-timeout=10s")).Stdout)
}

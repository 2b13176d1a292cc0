// Package jointoken stores join tokens as Secrets: what a token allows, a hash of its secret, and its uses so far.
package jointoken

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/node"
)

// Spec is what a token allows.
type Spec struct {
	// Machine names the one existing Machine that the token admits a host to. If empty, the token creates Machines.
	Machine string `json:"machine,omitempty"`
	// Uses is how many hosts the token admits; 0 sets no limit.
	Uses      int       `json:"uses,omitempty"`
	ExpiresAt time.Time `json:"expiresAt"`
	// Labels, NodeLabels, Taints and Site go on the Machines that the token creates.
	Labels       map[string]string `json:"labels,omitempty"`
	NodeLabels   map[string]string `json:"nodeLabels,omitempty"`
	Taints       []string          `json:"taints,omitempty"`
	Site         string            `json:"site,omitempty"`
	AllowKeyFile bool              `json:"allowKeyFile,omitempty"`
}

// Validate reports every mistake at once.
func (s Spec) Validate() error {
	var errs []error
	check := func(field string, err error) {
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", field, err))
		}
	}
	if s.Machine != "" {
		check("machine", s.checkMachine())
	}
	if s.Uses < 0 {
		check("uses", fmt.Errorf("%d is negative; give a number of hosts, or 0 for no limit", s.Uses))
	}
	if s.ExpiresAt.IsZero() {
		check("expiry", errors.New("every token needs one"))
	}
	for _, key := range slices.Sorted(maps.Keys(s.Labels)) {
		check("label", node.CheckLabel(key, s.Labels[key]))
	}
	for _, key := range slices.Sorted(maps.Keys(s.NodeLabels)) {
		check("node label", node.CheckLabel(key, s.NodeLabels[key]))
	}
	for _, taint := range s.Taints {
		_, err := node.ParseTaint(taint)
		errs = append(errs, err)
	}
	check("site", node.CheckLabel(v1alpha3.MachineSiteLabelKey, s.Site))
	if label, ok := s.Labels[v1alpha3.MachineSiteLabelKey]; ok && s.Site != "" && label != s.Site {
		check("site", fmt.Errorf("%q contradicts the label %s=%s; give only one", s.Site, v1alpha3.MachineSiteLabelKey, label))
	}
	return errors.Join(errs...)
}

func (s Spec) checkMachine() error {
	name, err := enroll.NormalizeName(s.Machine)
	switch {
	case err != nil:
		return err
	case name != s.Machine:
		return fmt.Errorf("write %q as %q", s.Machine, name)
	case len(s.Labels)+len(s.NodeLabels)+len(s.Taints) > 0 || s.Site != "":
		return errors.New("a token for one Machine cannot carry labels, taints or a Site; set them on the Machine")
	}
	return nil
}

package rollout

import (
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/resolve"
)

const maxName = validation.DNS1123SubdomainMaxLength - len("-v2147483647")

// Check names all that keeps a version from being made of a configuration.
func Check(c *v1alpha3.MachineConfiguration) resolve.Faults {
	faults := resolve.CheckTemplate(c.Spec.Template)
	note := func(field string, err error) {
		if err != nil {
			faults = append(faults, resolve.Fault{Field: field, Err: err})
		}
	}
	if len(c.Name) > maxName {
		note("metadata.name", fmt.Errorf("must have at most %d characters, to leave room for a version's number", maxName))
	}
	_, err := metav1.LabelSelectorAsSelector(c.Spec.MachineSelector)
	note("spec.machineSelector", err)
	if budget := c.Spec.UpdateStrategy.MaxUnavailable; budget != nil && budget.Type == intstr.Int && budget.IntVal < 0 {
		note("spec.updateStrategy.maxUnavailable", errors.New("must not be negative"))
	}
	if _, err := ScheduleOf(c.Spec.UpdateStrategy, v1alpha3.MachineSpec{}); err != nil {
		field, cause, _ := strings.Cut(err.Error(), ": ")
		note(field, errors.New(cause))
	}
	return faults
}

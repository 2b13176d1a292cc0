package fleet

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/brief"
)

// byConfiguration indexes versions by the configuration that their name speaks of.
const byConfiguration = "configuration"

func configurationInName(o client.Object) []string {
	name, _ := assign.SplitVersionName(o.GetName())
	return []string{name}
}

// Chooser reads all configurations. If r is the cache they are its own, and must not be changed.
func Chooser(ctx context.Context, r client.Reader) (assign.Chooser, error) {
	var list v1alpha3.MachineConfigurationList
	err := r.List(ctx, &list, client.UnsafeDisableDeepCopy)
	return assign.NewChooser(list.Items), err
}

// VersionsNamedAfter returns what assign.HistoryOf picks from. They are the cache's own, and must not be changed.
func VersionsNamedAfter(ctx context.Context, cache client.Reader, configuration string) ([]v1alpha3.MachineConfigurationVersion, error) {
	var list v1alpha3.MachineConfigurationVersionList
	err := cache.List(ctx, &list, client.MatchingFields{byConfiguration: configuration}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// ApplyConfigurationStatus is ApplyStatus for a configuration.
func ApplyConfigurationStatus(ctx context.Context, c client.Client, mc *v1alpha3.MachineConfiguration, writer string, fields v1alpha3.MachineConfigurationStatus) error {
	return applyStatus(ctx, c, mc, "MachineConfiguration", writer, &fields)
}

// ApplyVersionStatus is ApplyStatus for a version.
func ApplyVersionStatus(ctx context.Context, c client.Client, v *v1alpha3.MachineConfigurationVersion, writer string, fields v1alpha3.MachineConfigurationVersionStatus) error {
	return applyStatus(ctx, c, v, "MachineConfigurationVersion", writer, &fields)
}

// MaxMessage bounds text that hosts and users supply, which could otherwise make the whole status too long to store.
const MaxMessage = 2000

// Condition is one that is known to hold, or not to.
func Condition(kind string, holds bool, reason, message string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: brief.Clip(message, MaxMessage)}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	return c
}

// Stamp gives a condition its time of transition, and reports whether it is news to the present ones.
func Stamp(c *metav1.Condition, present []metav1.Condition) (changed bool) {
	old := meta.FindStatusCondition(present, c.Type)
	if c.LastTransitionTime = metav1.Now(); old != nil && old.Status == c.Status {
		c.LastTransitionTime = old.LastTransitionTime
	}
	return old == nil || *old != *c
}

// ChangesIn passes an update only if it changes what view returns.
func ChangesIn[Object client.Object, View any](view func(Object) View) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return !reflect.DeepEqual(view(e.ObjectOld.(Object)), view(e.ObjectNew.(Object)))
	}}
}

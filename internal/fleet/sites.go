package fleet

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
)

// OwnedBySite makes the garbage collector remove an object after its Site.
func OwnedBySite(s *v1alpha3.Site) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: v1alpha3.GroupVersion.String(), Kind: "Site", Name: s.Name, UID: s.UID, Controller: new(true)}}
}

// ApplySiteStatus is ApplyStatus for a Site.
func ApplySiteStatus(ctx context.Context, c client.Client, s *v1alpha3.Site, writer string, fields v1alpha3.SiteStatus) error {
	return applyStatus(ctx, c, s, "Site", writer, &fields)
}

// ApplySiteCondition makes one condition the whole of what a writer owns in a Site's status, if it is news.
func ApplySiteCondition(ctx context.Context, c client.Client, s *v1alpha3.Site, writer string, condition metav1.Condition) error {
	if condition.ObservedGeneration = s.Generation; !Stamp(&condition, s.Status.Conditions) {
		return nil
	}
	return applyStatus(ctx, c, s, "Site", writer, &struct {
		Conditions []metav1.Condition `json:"conditions"`
	}{[]metav1.Condition{condition}})
}

package plugin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/packaging/manifests"
)

// apply takes over fields that others have edited, as an upgrade must.
func (c *cluster) apply(ctx context.Context, o *unstructured.Unstructured) error {
	if o.GroupVersionKind().Group == admissionv1.GroupName {
		if err := c.replaceSpec(ctx, o); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("restore %s: %w", describe(o), err)
		}
	}
	live, err := c.resource(o).Apply(ctx, o.GetName(), o, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	if err != nil {
		return fmt.Errorf("apply %s: %w", describe(o), err)
	}
	if live.GetDeletionTimestamp() != nil {
		return fmt.Errorf("%s is still being deleted; `kubectl berth uninstall` waits for that", describe(o))
	}
	return nil
}

// replaceSpec undoes additions to an admission policy or binding, any of which could disarm it. An apply would keep
// them, and would merge validationActions [Warn] into [Warn, Deny], which is invalid.
func (c *cluster) replaceSpec(ctx context.Context, o *unstructured.Unstructured) error {
	spec, err := json.Marshal(o.Object["spec"])
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op": "replace", "path": "/spec", "value": %s}]`, spec)
	_, err = c.resource(o).Patch(ctx, o.GetName(), types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
	return err
}

func (c *cluster) established(ctx context.Context, o *unstructured.Unstructured) error {
	live, err := c.resource(o).Get(ctx, o.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, &crd); err != nil {
		return err
	}
	cause := ""
	for _, cond := range crd.Status.Conditions {
		if cond.Type == apiextensionsv1.Established && cond.Status == apiextensionsv1.ConditionTrue {
			return nil
		}
		if cond.Status == apiextensionsv1.ConditionFalse {
			cause += ": " + cond.Message
		}
	}
	return fmt.Errorf("%s is not served yet%s", describe(o), cause)
}

// optionalObjects finds, in the order to apply them, the objects that any earlier settings have brought.
func (c *cluster) optionalObjects(ctx context.Context) (found []*unstructured.Unstructured, err error) {
	possible, err := manifests.Optional()
	if err != nil {
		return nil, err
	}
	for _, o := range possible {
		which := "metadata.name=" + o.GetName()
		if isMetalDeployment(o) {
			which = "metadata.namespace=" + o.GetNamespace()
		}
		o.SetNamespace(metav1.NamespaceAll)
		list, err := c.resource(o).List(ctx, metav1.ListOptions{LabelSelector: manifests.OptionalLabel, FieldSelector: which})
		if err != nil {
			return nil, fmt.Errorf("look for %s: %w", describe(o), err)
		}
		for _, item := range list.Items {
			found = append(found, &item)
		}
	}
	return found, nil
}

// prune deletes, last first, the optional objects that were not applied this time, and that no Site still needs.
func (c *cluster) prune(ctx context.Context, applied []string, config clusterconfig.Config) (deleted []string, err error) {
	found, err := c.optionalObjects(ctx)
	if err != nil {
		return nil, err
	}
	for _, o := range slices.Backward(found) {
		if slices.Contains(applied, describe(o)) || (config.DeploysMetal() && o.GetLabels()[v1alpha3.LabelSiteComponent] != "") {
			continue
		}
		if err := c.resource(o).Delete(ctx, o.GetName(), metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("delete %s: %w", describe(o), err)
		}
		deleted = append(deleted, describe(o))
	}
	return deleted, nil
}

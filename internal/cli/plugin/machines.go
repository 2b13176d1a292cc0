package plugin

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/pager"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
)

// machinesShown keeps a question on one screen.
const machinesShown = 30

var (
	machinesResource       = v1alpha3.GroupVersion.WithResource("machines")
	operationsResource     = v1alpha3.GroupVersion.WithResource("machineoperations")
	configurationsResource = v1alpha3.GroupVersion.WithResource("machineconfigurations")
	versionsResource       = v1alpha3.GroupVersion.WithResource("machineconfigurationversions")
)

func (c *cluster) machines() dynamic.ResourceInterface { return c.dynamic.Resource(machinesResource) }

func (c *cluster) operations() dynamic.ResourceInterface {
	return c.dynamic.Resource(operationsResource)
}

func decode[T any](u runtime.Unstructured) (*T, error) {
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(u.UnstructuredContent(), typed)
}

// create makes an object of one of Berth's kinds.
func (c *cluster) create(ctx context.Context, kind string, typed runtime.Object) error {
	typed.GetObjectKind().SetGroupVersionKind(v1alpha3.GroupVersion.WithKind(kind))
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return err
	}
	o := &unstructured.Unstructured{Object: content}
	_, err = c.resource(o).Create(ctx, o, metav1.CreateOptions{FieldManager: fieldManager})
	return err
}

func listAs[List any](ctx context.Context, r dynamic.ResourceInterface, options metav1.ListOptions) (*List, error) {
	list, err := r.List(ctx, options)
	if err != nil {
		return nil, err
	}
	return decode[List](list)
}

// listAll reads in pages, each with a timeout of its own, since a large cluster's pods come to gigabytes. It keeps the
// items that keep accepts, or all if that is nil.
func listAll[T any](ctx context.Context, c *cluster, r schema.GroupVersionResource, options metav1.ListOptions, keep func(*T) bool) (items []T, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.dynamic.Resource(r).List(ctx, options)
	})
	pages.PageSize, pages.PageBufferSize = 1000, 1
	err = pages.EachListItem(ctx, options, func(o runtime.Object) error {
		item, err := decode[T](o.(runtime.Unstructured))
		if err == nil && (keep == nil || keep(item)) {
			items = append(items, *item)
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, errNotInstalled
	}
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", r.Resource, err)
	}
	return items, nil
}

// match returns the Machines that an order is for. There is at least one.
func (o *order) match(c *cluster) ([]v1alpha3.Machine, error) {
	options, none := metav1.ListOptions{LabelSelector: o.selector}, fmt.Sprintf("no Machine matches %q", o.selector)
	if name := o.op.Spec.MachineRef; name != "" {
		options.FieldSelector, none = "metadata.name="+name, "there is no Machine "+name
	}
	list, err := listAs[v1alpha3.MachineList](o.cmd.Context(), c.machines(), options)
	switch {
	case apierrors.IsNotFound(err):
		return nil, errNotInstalled
	case err != nil:
		return nil, fmt.Errorf("list the Machines: %w", err)
	case len(list.Items) == 0:
		return nil, fmt.Errorf("%s; see `%s`", none, o.kubectl("get", "machines", "--show-labels"))
	}
	return list.Items, nil
}

var selectorOperators = map[selection.Operator]metav1.LabelSelectorOperator{
	selection.Equals: metav1.LabelSelectorOpIn, selection.DoubleEquals: metav1.LabelSelectorOpIn, selection.In: metav1.LabelSelectorOpIn,
	selection.NotEquals: metav1.LabelSelectorOpNotIn, selection.NotIn: metav1.LabelSelectorOpNotIn,
	selection.Exists: metav1.LabelSelectorOpExists, selection.DoesNotExist: metav1.LabelSelectorOpDoesNotExist,
}

// parseSelector stands in for metav1.ParseToLabelSelector, which refuses "a!=b" and reads "a=1,a=2" as "a=2".
func parseSelector(text string) (*metav1.LabelSelector, error) {
	requirements, err := labels.ParseToRequirements(text)
	if err != nil {
		return nil, err
	}
	if len(requirements) == 0 {
		return nil, errors.New("must not be empty, since that would select every Machine")
	}
	s := &metav1.LabelSelector{}
	for _, r := range requirements {
		operator, ok := selectorOperators[r.Operator()]
		if !ok {
			return nil, errors.New("cannot compare with < or >; use =, !=, in or notin")
		}
		values := r.Values().List()
		if _, taken := s.MatchLabels[r.Key()]; operator == metav1.LabelSelectorOpIn && len(values) == 1 && !taken {
			metav1.AddLabelToSelector(s, r.Key(), values[0])
		} else {
			s.MatchExpressions = append(s.MatchExpressions, metav1.LabelSelectorRequirement{Key: r.Key(), Operator: operator, Values: values})
		}
	}
	return s, nil
}

// nameMachines gives "Machine a" or "2 Machines (a, b)".
func nameMachines(machines []v1alpha3.Machine) string {
	if len(machines) == 1 {
		return "Machine " + machines[0].Name
	}
	var names []string
	for _, m := range machines {
		names = append(names, m.Name)
	}
	return fmt.Sprintf("%d Machines (%s)", len(machines), brief.AtMost(machinesShown, names))
}

package plugin

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
)

func revocationPlan(machines []v1alpha3.Machine) []string {
	return []string{
		fmt.Sprintf("This revokes the key of %s FOR GOOD, and deletes Machine, Node and pods without a drain or a reset.", nameMachines(machines)),
		"The node's name stays barred. The host keeps what is on its disk, so change the secrets that its pods had.",
	}
}

// revokeAll makes every RevokedKey before it waits for any. The Machines stay until the end, for a second run to find.
func (r *remover) revokeAll(c *cluster, machines []v1alpha3.Machine) error {
	ctx := r.cmd.Context()
	for _, m := range machines {
		if m.HostKey() == "" {
			return fmt.Errorf("nothing was done, since Machine %s is bound to no key; if its Node is still there, "+
				"apply a RevokedKey for the key in that Node's annotation %s", m.Name, v1alpha3.AnnotationKeyHash)
		}
	}
	for _, m := range machines {
		k := &v1alpha3.RevokedKey{
			ObjectMeta: metav1.ObjectMeta{Name: v1alpha3.RevokedKeyName(m.HostKey())},
			Spec:       v1alpha3.RevokedKeySpec{KeyHash: m.HostKey(), MachineName: m.Name, NodeName: m.NodeName(), Reason: r.reason},
		}
		if m.Status.Bootstrap != nil && m.Status.Bootstrap.NodeName != "" {
			k.Spec.NodeName = m.Status.Bootstrap.NodeName
		}
		if err := c.create(ctx, "RevokedKey", k); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("revoke the key of Machine %s: %w", m.Name, err)
		}
		r.report.Revoked = append(r.report.Revoked, m.HostKey())
	}
	for _, m := range machines {
		var barred []string
		err := await(ctx, cmp.Or(r.timeout, defaultTimeout), func() (err error) {
			barred, err = c.shutOut(ctx, v1alpha3.RevokedKeyName(m.HostKey()))
			return err
		})
		for _, name := range barred {
			err = cmp.Or(err, r.deletePods(ctx, c, name))
		}
		if err != nil {
			return fmt.Errorf("the key of Machine %s gets no new token, but its node may not be shut out yet: %w\n"+
				"Once the cause is gone, run the same command again", m.Name, err)
		}
	}
	return nil
}

// shutOut returns the barred nodes once the API server denies their writes, and their Nodes are gone.
func (c *cluster) shutOut(ctx context.Context, name string) ([]string, error) {
	live, err := c.dynamic.Resource(revokedKeysResource).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	k, err := decode[v1alpha3.RevokedKey](live)
	if err != nil {
		return nil, err
	}
	for _, kind := range []string{v1alpha3.RevokedKeyConditionInForce, v1alpha3.RevokedKeyConditionRemoved} {
		if condition := meta.FindStatusCondition(k.Status.Conditions, kind); condition == nil {
			return nil, errors.New("no controller has acted on it; see that berth-controller runs")
		} else if condition.Status != metav1.ConditionTrue {
			return nil, errors.New(brief.OneLine(condition.Message))
		}
	}
	return k.Status.BarredNodes, nil
}

// deletePods does at once what Kubernetes would in a minute, since the host can read a pod's Secrets while it exists.
func (r *remover) deletePods(ctx context.Context, c *cluster, nodeName string) error {
	pods, err := c.core.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	if err != nil {
		return fmt.Errorf("list its pods: %w", err)
	}
	for _, pod := range pods.Items {
		options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}}
		if err := c.core.Pods(pod.Namespace).Delete(ctx, pod.Name, options); err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			return fmt.Errorf("delete pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		r.report.Deleted = append(r.report.Deleted, "pod/"+pod.Namespace+"/"+pod.Name)
		if len(pod.Finalizers) > 0 {
			say(r.cmd, "Pod %s/%s has finalizers. Until they are lifted, the host can read its Secrets.", pod.Namespace, pod.Name)
		}
	}
	return nil
}

package enrolment

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/packaging/manifests"
)

// probeName is a Machine whose dry-run creation the agents' policy denies to everyone.
const probeName = "berth-policy-probe"

var shippedPolicies = sync.OnceValues(manifests.Policies)

// policyCheck proves that a token would be confined. Without the policy, any agent could write every Machine's pin.
type policyCheck struct {
	client client.Client
	live   client.Reader
	flight singleflight.Group
}

// check remembers nothing, but hosts that ask at the same moment share one look.
func (p *policyCheck) check(ctx context.Context) error {
	_, err, _ := p.flight.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), workTimeout)
		defer cancel()
		if err := p.compare(ctx); err != nil {
			return nil, err
		}
		return nil, p.probe(ctx)
	})
	return err
}

func notInForce(format string, args ...any) error {
	return refuse(enroll.ReasonUnavailable, "no token is issued while the admission policy that confines hosts is not in force: %s; "+
		"undo any edit by hand, and run `kubectl berth install` of the controller's version", fmt.Sprintf(format, args...))
}

// compare shows that the cluster holds the rules as some version of Berth shipped them, so that the controller and
// the installation need not change at the same moment.
func (p *policyCheck) compare(ctx context.Context) error {
	shipped, err := shippedPolicies()
	if err != nil {
		return err
	}
	for _, want := range shipped {
		got := &unstructured.Unstructured{}
		got.SetGroupVersionKind(want.GroupVersionKind())
		switch err := p.live.Get(ctx, client.ObjectKeyFromObject(want), got); {
		case apierrors.IsNotFound(err):
			return notInForce("%s %s is missing", want.GetKind(), want.GetName())
		case err != nil:
			return err
		}
		revision, err := manifests.Revision(got)
		if err != nil {
			return err
		}
		const mark = manifests.RevisionAnnotation
		if revision != want.GetAnnotations()[mark] && revision != got.GetAnnotations()[mark] {
			return notInForce("%s %s differs from what was installed", want.GetKind(), want.GetName())
		}
	}
	return nil
}

// probe shows that the API server has loaded them and applies them.
func (p *policyCheck) probe(ctx context.Context) error {
	err := p.client.Create(ctx, &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{Name: probeName}}, client.DryRunAll)
	switch {
	case err == nil || apierrors.IsAlreadyExists(err):
		return notInForce("the API server does not enforce ValidatingAdmissionPolicy %s yet", clusterconfig.AgentPolicy)
	case strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+clusterconfig.AgentPolicy+"'"):
		if apierrors.IsForbidden(err) {
			return nil
		}
	case strings.Contains(err.Error(), "denied request"), strings.Contains(err.Error(), ` webhook "`):
		// The API server names only the first rule that objects. Another's says nothing of ours, so the comparison stands.
		return nil
	}
	return fmt.Errorf("probe the admission policy with a dry run of Machine %s: %w", probeName, err)
}

package enrolment

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/enroll"
)

// takeSupportBundle stores an archive, unread, for as long as the operation that asked for it exists.
func (s *server) takeSupportBundle(w http.ResponseWriter, r *http.Request) {
	a := &attempt{source: r.RemoteAddr}
	if err := s.receiveBundle(w, r, a); err != nil {
		s.turnAway(w, a, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func (s *server) receiveBundle(w http.ResponseWriter, r *http.Request, a *attempt) error {
	if err := s.allow(r.RemoteAddr); err != nil {
		return err
	}
	op, err := s.askedForBundle(r, a)
	if err != nil {
		return err
	}
	// Only a member that was asked gets the time that a slow link needs.
	deadline, conn := time.Now().Add(enroll.SupportBundleTimeout), http.NewResponseController(w)
	if err := errors.Join(conn.SetReadDeadline(deadline), conn.SetWriteDeadline(deadline.Add(workTimeout))); err != nil {
		return err
	}
	body := &metered{body: http.MaxBytesReader(w, r.Body, enroll.MaxSupportBundle), budget: s.bodies, source: network(r.RemoteAddr)}
	defer body.release()
	archive, err := io.ReadAll(body)
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return refuse(enroll.ReasonBadRequest, "a support bundle may have at most %d bytes", enroll.MaxSupportBundle)
	} else if err != nil {
		return fmt.Errorf("receive the support bundle: %w", err)
	}
	ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
	defer cancel()
	return s.storeBundle(ctx, op, archive)
}

// askedForBundle returns the operation, if it is under way on the Machine whose token the request shows.
func (s *server) askedForBundle(r *http.Request, a *attempt) (*v1alpha3.MachineOperation, error) {
	ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
	defer cancel()
	notAsked := refuse(enroll.ReasonNotAdmitted, "no SupportBundle operation of this name is under way on the Machine of this token")
	key, op := client.ObjectKey{Name: r.PathValue("operation")}, &v1alpha3.MachineOperation{}
	token, bears := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	// The cache comes first, so that a stranger costs the API server nothing.
	if s.client.Get(ctx, key, op) != nil {
		return nil, refuse(enroll.ReasonUnavailable, "the controller knows no operation of this name, or not yet")
	}
	if !bears || op.Spec.OperationKind != v1alpha3.OperationSupportBundle || op.Status.IsTerminal() {
		return nil, notAsked
	}
	review := &authnv1.TokenReview{Spec: authnv1.TokenReviewSpec{Token: token}}
	if err := s.client.Create(ctx, review); err != nil {
		return nil, fmt.Errorf("review the token: %w", err)
	}
	if !review.Status.Authenticated || review.Status.User.Username != "system:serviceaccount:"+clusterconfig.MachineNamespace+":"+op.Spec.MachineRef {
		return nil, notAsked
	}
	a.name = op.Spec.MachineRef
	return op, nil
}

func (s *server) storeBundle(ctx context.Context, op *v1alpha3.MachineOperation, archive []byte) error {
	err := s.client.Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: clusterconfig.SupportNamespace, Name: clusterconfig.SupportBundleName(op.UID),
			Labels:          map[string]string{clusterconfig.SupportBundleLabel: op.Spec.MachineRef},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: v1alpha3.GroupVersion.String(), Kind: "MachineOperation", Name: op.Name, UID: op.UID}},
		},
		BinaryData: map[string][]byte{clusterconfig.SupportBundleKey: archive}, Immutable: new(true),
	})
	if apierrors.IsAlreadyExists(err) {
		return nil // The agent has missed the first answer.
	} else if err != nil {
		return fmt.Errorf("store the support bundle: %w", err)
	}
	if err := s.dropOldBundles(ctx); err != nil {
		s.report.log.Error(err, "cannot delete the oldest support bundles")
	}
	return nil
}

func (s *server) dropOldBundles(ctx context.Context) error {
	var all metav1.PartialObjectMetadataList
	all.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	err := s.live.List(ctx, &all, client.InNamespace(clusterconfig.SupportNamespace), client.HasLabels{clusterconfig.SupportBundleLabel})
	slices.SortFunc(all.Items, func(a, b metav1.PartialObjectMetadata) int {
		return b.CreationTimestamp.Compare(a.CreationTimestamp.Time)
	})
	for _, old := range all.Items[min(len(all.Items), maxSupportBundles):] {
		err = errors.Join(err, client.IgnoreNotFound(s.client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: old.ObjectMeta})))
	}
	return err
}

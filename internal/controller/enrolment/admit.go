package enrolment

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

// admission is a decision to let a host in. Making it changes nothing.
type admission struct {
	host proven
	// evidence is nil for a key file.
	evidence *v1alpha3.TPMStatus
	machine  *v1alpha3.Machine // without a UID if it is yet to be created
	// by is empty if the key is pinned already.
	by      v1alpha3.Admission
	tokenID string
}

// untilSettled repeats a read, decision and write for as long as another writer gets in between.
func untilSettled(try func() error) error {
	backoff := wait.Backoff{Steps: 20, Duration: 5 * time.Millisecond, Factor: 1.3, Jitter: 1}
	return retry.OnError(backoff, overtaken, try)
}

func overtaken(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

func (s *server) decide(ctx context.Context, a *attempt, host proven, evidence *v1alpha3.TPMStatus, req enroll.GrantRequest) (admission, error) {
	m, err := s.machine(ctx, host.name)
	if err != nil {
		return admission{}, err
	}
	a.machine = m
	adm := admission{host: host, evidence: evidence, machine: m}
	if err := s.checkNotRevoked(ctx, host); err != nil {
		return adm, err
	}
	switch standing, err := recognise(host, m); {
	case err != nil:
		return adm, err
	case standing == pinned && !req.Bootstrap:
		return adm, nil
	case standing == listed:
		adm.by = v1alpha3.AdmittedByListing
	case standing == unknown && req.JoinToken == "":
		if err := s.admitByApproval(ctx, a, &adm, req.Hardware); err != nil {
			return adm, err
		}
	case standing == unknown:
		if err := s.admitByTokenOrApproval(ctx, a, &adm, req); err != nil {
			return adm, err
		}
	}
	return adm, s.checkNames(ctx, host, adm.machine)
}

// admitByTokenOrApproval also queues a host whose token is dead, since nobody may be there to give it another.
func (s *server) admitByTokenOrApproval(ctx context.Context, a *attempt, adm *admission, req enroll.GrantRequest) error {
	err := s.admitByToken(ctx, adm, req.JoinToken)
	no, refused := errors.AsType[*enroll.Refusal](err)
	if !refused || !slices.Contains([]enroll.Reason{enroll.ReasonTokenExpired, enroll.ReasonTokenUsedUp, enroll.ReasonTokenInvalid}, no.Reason) {
		return err
	}
	adm.tokenID = ""
	err = s.admitByApproval(ctx, a, adm, req.Hardware)
	switch waits, refused := errors.AsType[*enroll.Refusal](err); {
	case !refused:
		return err
	case waits.Reason == enroll.ReasonAwaitingApproval:
		return refuse(no.Reason, "%s. Meanwhile %s", no.Message, waits.Message)
	}
	return no
}

// machine returns nil if there is none of that name.
func (s *server) machine(ctx context.Context, name string) (*v1alpha3.Machine, error) {
	var m v1alpha3.Machine
	if err := s.live.Get(ctx, client.ObjectKey{Name: name}, &m); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return &m, nil
}

func (s *server) admitByToken(ctx context.Context, adm *admission, text string) error {
	text, err := enroll.NormalizeToken(text)
	if err != nil {
		return refuse(enroll.ReasonTokenInvalid, "%v", err)
	}
	if id, kubeadm := enroll.KubeadmTokenID(text); kubeadm {
		adm.by, adm.tokenID = v1alpha3.AdmittedByBootstrapToken, id
		if err := checkBootstrapToken(adm.host, adm.machine, id); err != nil {
			return err
		}
		return s.reviewBootstrapToken(ctx, id, text)
	}
	token, _ := enroll.ParseToken(text)
	record, err := s.tokens.find(ctx, token)
	if err == nil {
		err = checkJoinToken(adm.host, adm.machine, record, time.Now())
	}
	adm.by, adm.tokenID = v1alpha3.AdmittedByJoinToken, token.ID
	if err == nil && adm.machine == nil {
		adm.machine = newMachine(adm.host, record)
	}
	return err
}

func (s *server) reviewBootstrapToken(ctx context.Context, id, token string) error {
	review := &authnv1.TokenReview{Spec: authnv1.TokenReviewSpec{Token: token}}
	if err := s.client.Create(ctx, review); err != nil {
		return fmt.Errorf("review a kubeadm token: %w", err)
	}
	if !review.Status.Authenticated || review.Status.User.Username != "system:bootstrap:"+id {
		return refuse(enroll.ReasonTokenInvalid, "the API server does not accept kubeadm token %s: it is mistyped, expired or "+
			"deleted; check `kubeadm token list`", id)
	}
	return nil
}

// checkNames refuses a name that is someone else's.
func (s *server) checkNames(ctx context.Context, host proven, m *v1alpha3.Machine) error {
	if m.Name == "default" {
		return refuse(enroll.ReasonNameTaken, "Kubernetes keeps the account name \"default\" for itself; join under another name")
	}
	if err := s.checkNotBarred(ctx, fleet.NodeName(m)); err != nil || fleet.OwnsNode(m) {
		return err
	}
	name := m.NodeName()
	if normal, err := enroll.NormalizeName(name); err != nil || normal != name {
		return refuse(enroll.ReasonNotAdmitted, "spec.kubernetes.nodeRef.name of Machine %s, %q, cannot name a node; "+
			"use at most 63 lower-case letters, digits, '-' and '.'", m.Name, name)
	}
	claimants, err := fleet.Claimants(ctx, s.client, name)
	if err != nil {
		return err
	}
	for _, other := range claimants {
		if other.Name != m.Name {
			return refuse(enroll.ReasonNameTaken, "the node name %s belongs to Machine %s; "+
				"join under another name, or correct spec.kubernetes.nodeRef", name, other.Name)
		}
	}
	var n corev1.Node
	if err := s.live.Get(ctx, client.ObjectKey{Name: name}, &n); err != nil {
		return client.IgnoreNotFound(err)
	}
	if n.Annotations[v1alpha3.AnnotationKeyHash] != string(host.key()) {
		return refuse(enroll.ReasonNameTaken, "a Node named %s exists and is not this host's; "+
			"join under another name or, if that node is gone for good, run `kubectl delete node %[1]s`", name)
	}
	return nil
}

// joining carries out an admission, and remembers what it holds until the outcome is known. Each step is safe to
// repeat, and the pin comes last, so a join that stops anywhere finishes when the host asks again.
type joining struct {
	*server
	host    proven
	key     *reservation
	claimed string // the ID of a join token
	spent   bool
}

func (j *joining) commit(ctx context.Context, adm admission) (err error) {
	if j.key == nil {
		if j.key, err = j.reserve(ctx, j.host); err != nil {
			return err
		}
	}
	if adm.by == v1alpha3.AdmittedByJoinToken {
		if err := j.tokens.claim(ctx, adm.tokenID, claimOf(j.host)); err != nil {
			return err
		}
		j.claimed = adm.tokenID
	}
	if adm.machine.UID == "" {
		if err := j.client.Create(ctx, adm.machine); apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
			return refuse(enroll.ReasonNotAdmitted, "the cluster does not accept the Machine of join token %s; "+
				"correct the token or the rule: %v", adm.tokenID, err)
		} else if err != nil {
			return fmt.Errorf("create the Machine: %w", err)
		}
	}
	pin := v1alpha3.MachineStatus{Identity: &v1alpha3.IdentityStatus{
		KeyType: j.host.keyType, KeyHash: string(j.host.key()), AdmittedBy: adm.by, TokenID: adm.tokenID, PinnedAt: new(metav1.Now()),
	}}
	return fleet.ApplyStatus(ctx, j.client, adm.machine, "identity", pin)
}

// settle spends what the join holds, once the key is pinned to m. It also ends a join that an earlier request left
// just after the pin, which is why it goes by the Machine.
func (j *joining) settle(ctx context.Context, m *v1alpha3.Machine) error {
	var err error
	pin := m.Status.Identity
	if pin.AdmittedBy == v1alpha3.AdmittedByJoinToken {
		err = j.tokens.end(ctx, pin.TokenID, claimOf(j.host), (*jointoken.Record).Settle)
	}
	return errors.Join(err, j.key.keepFor(ctx, m), j.queue.leave(ctx, j.host, pin.AdmittedBy == v1alpha3.AdmittedByApproval))
}

// abandon gives back what the join holds after a refusal. After any other failure the pin may have been written.
func (j *joining) abandon(ctx context.Context) error {
	var err error
	if j.claimed != "" {
		err = j.tokens.end(ctx, j.claimed, claimOf(j.host), (*jointoken.Record).Release)
	}
	return errors.Join(err, j.key.release(ctx))
}

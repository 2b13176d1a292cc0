package enrolment

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

const tokenLife = 24 * time.Hour

func (s *server) grant(ctx context.Context, a *attempt, req enroll.GrantRequest) (g enroll.Grant, err error) {
	authority, err := s.ca()
	if err != nil {
		return g, err
	}
	host, err := verify(authority, &s.answered, req, time.Now())
	if err != nil {
		return g, err
	}
	a.name, a.key = host.name, host.key()

	queue, cancel := context.WithTimeout(ctx, queueTimeout)
	defer cancel()
	if s.working.Acquire(queue, 1) != nil {
		no := refuse(enroll.ReasonRateLimited, "the controller is busy with other hosts; try again shortly")
		no.RetryAfterSeconds = s.diary.book(time.Now())
		return g, no
	}
	defer s.working.Release(1)
	defer s.diary.served(time.Now())

	trusted, err := s.trustedMakers(ctx)
	if err != nil {
		return g, err
	}
	join, evidence := &joining{server: s, host: host}, examine(host, req.Evidence, trusted)
	err = untilSettled(func() error {
		adm, err := s.decide(ctx, a, host, evidence, req)
		if err != nil {
			return err
		}
		// A host that is a member already is on record with what it has shown, also if that gets it refused.
		if adm.by == "" {
			if err := s.record(ctx, adm.machine, evidence); err != nil {
				return err
			}
		}
		// All that can stand in the way is checked before anything is changed.
		if err := s.enforce(ctx, adm.machine, evidence); err != nil {
			return err
		}
		if err := s.policy.check(ctx); err != nil {
			return err
		}
		if g, err = s.describeCluster(ctx, a, adm.by == "" && !req.Bootstrap); err != nil {
			return err
		}
		if g.ModuleLogins, err = s.moduleLogins(ctx, adm.machine); err != nil {
			return err
		}
		if adm.by != "" {
			if err := join.commit(ctx, adm); err != nil {
				return err
			}
			a.machine = adm.machine
			s.report.enrolled(a)
			if err := s.record(ctx, adm.machine, evidence); err != nil {
				return err
			}
		}
		if err := join.issue(ctx, adm.machine, req.Bootstrap, &g); err != nil {
			return err
		}
		return s.checkNotRevoked(ctx, host)
	})
	s.conclude(ctx, a, join, err, req.JoinToken != "" || req.Bootstrap)
	g.MakersRevision = trusted.revision
	g.Controller.CA = authority.PEM() // Never the user's CA, which could change while the host is off.
	return g, err
}

// conclude does the bookkeeping of a join. A failure here costs the host nothing, so it is only logged.
func (s *server) conclude(ctx context.Context, a *attempt, join *joining, outcome error, mayBeUnsettled bool) {
	var err error
	if a.machine != nil && fleet.KeyHash(a.machine) == string(a.key) {
		if mayBeUnsettled || join.key != nil {
			err = join.settle(ctx, a.machine)
		}
	} else if no, refused := errors.AsType[*enroll.Refusal](outcome); refused && !no.Reason.Passing() {
		err = join.abandon(ctx)
	}
	if err != nil {
		s.report.log.Error(err, "cannot update the join token, key reservation or JoinRequest", "machine", a.name)
	}
}

// issue completes a grant with a token of the Machine's account.
func (j *joining) issue(ctx context.Context, m *v1alpha3.Machine, bootstrap bool, g *enroll.Grant) error {
	account, err := j.ensureAccount(ctx, m)
	if err != nil {
		return fmt.Errorf("make the Machine's ServiceAccount: %w", err)
	}
	if err := j.spend(ctx, account); err != nil {
		return err
	}
	request := &authnv1.TokenRequest{Spec: authnv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenLife.Seconds()))}}
	if err := j.client.SubResource("token").Create(ctx, account, request); err != nil {
		return fmt.Errorf("request a token: %w", err)
	}
	claims, err := readClaims(request.Status.Token)
	if err != nil {
		return err
	}
	if claims.Kubernetes.Account.UID != account.UID {
		return errors.New("the Machine's ServiceAccount was replaced meanwhile")
	}
	issued := time.Unix(claims.IssuedAt, 0).UTC()
	if bootstrap {
		if err := j.forgetReset(ctx, m); err != nil {
			return err
		}
		status := v1alpha3.MachineStatus{Bootstrap: &v1alpha3.BootstrapStatus{
			CredentialID: "JTI=" + claims.ID, NodeName: fleet.NodeName(m), IssuedAt: new(metav1.NewTime(issued)),
		}}
		if err := fleet.ApplyStatus(ctx, j.client, m, "bootstrap", status); err != nil {
			return err
		}
	}
	g.MachineUID, g.NodeName = string(m.UID), fleet.NodeName(m)
	g.Token, g.IssuedAt, g.ExpiresAt = request.Status.Token, issued, request.Status.ExpirationTimestamp.UTC()
	return nil
}

// forgetReset drops the last word of a host's former agent, which would otherwise have the new Node removed.
func (s *server) forgetReset(ctx context.Context, m *v1alpha3.Machine) error {
	if !m.WasReset() {
		return nil
	}
	patch := client.MergeFromWithOptions(m.DeepCopy(), client.MergeFromWithOptimisticLock{})
	meta.RemoveStatusCondition(&m.Status.Conditions, v1alpha3.MachineConditionAgentBootstrapped)
	return s.client.Status().Patch(ctx, m, patch, client.FieldOwner("berth-controller-rejoin"))
}

// ensureAccount replaces an account that an earlier Machine or key left behind, which ends the tokens of that one.
func (s *server) ensureAccount(ctx context.Context, m *v1alpha3.Machine) (*corev1.ServiceAccount, error) {
	account, found := fleet.Account(m), &corev1.ServiceAccount{}
	switch err := s.live.Get(ctx, client.ObjectKeyFromObject(account), found); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return nil, err
	case fleet.IsAccountOf(found, m):
		return found, nil
	default:
		if err := s.client.Delete(ctx, found, client.Preconditions{UID: &found.UID}); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
	}
	return account, s.client.Create(ctx, account)
}

type claims struct {
	ID         string `json:"jti"`
	IssuedAt   int64  `json:"iat"`
	Kubernetes struct {
		Account struct {
			UID types.UID `json:"uid"`
		} `json:"serviceaccount"`
	} `json:"kubernetes.io"`
}

// readClaims checks no signature: the token has come straight from the API server.
func readClaims(token string) (c claims, err error) {
	_, rest, _ := strings.Cut(token, ".")
	payload, _, _ := strings.Cut(rest, ".")
	text, err := base64.RawURLEncoding.DecodeString(payload)
	if err != nil || json.Unmarshal(text, &c) != nil || c.ID == "" {
		return c, errors.New("the API server's tokens carry no ID; Berth needs Kubernetes 1.32 or later")
	}
	return c, nil
}

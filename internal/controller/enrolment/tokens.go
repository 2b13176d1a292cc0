package enrolment

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

type tokenStore struct {
	client client.Client
	live   client.Reader
	// writing spares a crowd with one token from conflicting with itself. Between replicas, the API server decides.
	writing sync.Mutex
}

func (s *tokenStore) load(ctx context.Context, id string) (*corev1.Secret, jointoken.Record, error) {
	var secret corev1.Secret
	if err := s.live.Get(ctx, fleet.SystemObject(jointoken.SecretName(id)), &secret); err != nil {
		return nil, jointoken.Record{}, err
	}
	record, err := jointoken.FromSecret(&secret)
	if err != nil {
		return nil, record, refuse(enroll.ReasonTokenInvalid, "%v", err)
	}
	return &secret, record, nil
}

// find returns the record of a genuine token. It tells nothing more to someone who has only the ID.
func (s *tokenStore) find(ctx context.Context, t enroll.Token) (jointoken.Record, error) {
	_, record, err := s.load(ctx, t.ID)
	if apierrors.IsNotFound(err) || err == nil && !record.Matches(t) {
		err = refuse(enroll.ReasonTokenInvalid, "join token %s is unknown: it is mistyped, deleted or of another cluster; %s", t.ID, newToken)
	}
	return record, err
}

func (s *tokenStore) claim(ctx context.Context, id string, c jointoken.Claim) error {
	return s.update(ctx, id, func(r *jointoken.Record) error {
		if !r.Claim(c) {
			return usedUp(*r)
		}
		return nil
	})
}

// end settles or releases a claim, if the token still holds it.
func (s *tokenStore) end(ctx context.Context, id string, c jointoken.Claim, how func(*jointoken.Record, jointoken.Claim)) error {
	return client.IgnoreNotFound(s.update(ctx, id, func(r *jointoken.Record) error {
		how(r, c)
		return nil
	}))
}

func (s *tokenStore) update(ctx context.Context, id string, change func(*jointoken.Record) error) error {
	return untilSettled(func() error {
		s.writing.Lock()
		defer s.writing.Unlock()
		secret, record, err := s.load(ctx, id)
		if err != nil {
			return err
		}
		if err := change(&record); err != nil {
			return err
		}
		if err := record.StoreUses(secret); err != nil {
			return err
		}
		return s.client.Update(ctx, secret)
	})
}

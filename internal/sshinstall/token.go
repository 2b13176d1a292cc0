package sshinstall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/jointoken"
)

// tokenLife matters only if this program is killed before it has deleted the token.
const tokenLife = 30 * time.Minute

// withToken has a token for one host of this Machine exist while use runs.
func (in *Installer) withToken(ctx context.Context, m *v1alpha3.Machine, keyFile bool, use func(enroll.Token) error) error {
	token, secret, err := jointoken.New(jointoken.Spec{Machine: m.Name, Uses: 1, ExpiresAt: time.Now().UTC().Add(tokenLife), AllowKeyFile: keyFile})
	if err != nil {
		return err
	}
	secret.Labels = map[string]string{"app.kubernetes.io/managed-by": manager}
	secret.OwnerReferences = []metav1.OwnerReference{{APIVersion: v1alpha3.GroupVersion.String(), Kind: "Machine", Name: m.Name, UID: m.UID}}

	// An interrupt cuts neither request short. The deletion also follows a creation whose answer was lost.
	ctx, secrets := context.WithoutCancel(ctx), in.secrets.Secrets(secret.Namespace)
	_, err = secrets.Create(ctx, secret, metav1.CreateOptions{FieldManager: manager})
	if !apierrors.IsForbidden(err) {
		defer func() {
			if err := secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				in.Warn(fmt.Errorf("join token %s of Machine %s is left, and expires within %s: %w", token.ID, m.Name, tokenLife, err))
			}
		}()
	}
	if err != nil {
		err = outcome{reasonInstallFailed, "make a join token: " + err.Error()}
	} else {
		err = use(token)
	}
	// A shell may trace its input. The ID goes too, since it would make each retry's failure look new.
	if o, ok := errors.AsType[outcome](err); ok {
		o.message = strings.NewReplacer(token.Secret, "…", token.ID, "…").Replace(o.message)
		return o
	}
	return err
}

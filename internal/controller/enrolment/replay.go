package enrolment

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	// spentAnnotation, on a Machine's account, holds the latest challenges that earned a token, each by the nanosecond
	// of its expiry. A grant reads the account anyway, and no agent watches it.
	spentAnnotation = fleet.AnnotationPrefix + "spent-challenges"
	// maxSpent is how many challenges a host may answer out of order.
	maxSpent = 8
)

// spend lets a challenge earn one grant from all replicas together, by compare-and-swap.
func (j *joining) spend(ctx context.Context, account *corev1.ServiceAccount) error {
	if j.spent {
		return nil
	}
	record, fresh := withSpent(account.Annotations[spentAnnotation], j.host.expires, time.Now())
	if !fresh {
		return refuse(enroll.ReasonChallengeExpired, "the challenge has been answered before; ask for another")
	}
	patch := client.MergeFromWithOptions(account.DeepCopy(), client.MergeFromWithOptimisticLock{})
	metav1.SetMetaDataAnnotation(&account.ObjectMeta, spentAnnotation, record)
	err := j.client.Patch(ctx, account, patch)
	j.spent = err == nil
	return err
}

// withSpent adds a challenge to a record, unless it is there or is so old that it may have been dropped from it.
func withSpent(record string, expires, now time.Time) (updated string, fresh bool) {
	spent := []int64{expires.UnixNano()}
	for field := range strings.FieldsSeq(record) {
		switch at, err := strconv.ParseInt(field, 10, 64); {
		case at == spent[0]:
			return record, false
		// What a replica wrote while its clock ran far ahead must not lock the host out.
		case err == nil && at < now.Add(2*challengeLife).UnixNano():
			spent = append(spent, at)
		}
	}
	slices.Sort(spent)
	spent = spent[max(0, len(spent)-maxSpent):]
	fields := make([]string, len(spent))
	for i, at := range spent {
		fields[i] = strconv.FormatInt(at, 10)
	}
	return strings.Join(fields, " "), slices.Contains(spent, expires.UnixNano())
}

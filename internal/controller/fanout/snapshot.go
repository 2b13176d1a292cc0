package fanout

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/fleet"
)

const (
	snapshotKey = "machines.json.gz"
	// maxSnapshot keeps the ConfigMap under 512 KB, also in base64. It holds 5,000 of the longest names that can enrol.
	maxSnapshot = 370_000
)

var (
	errRecordLost = errors.New("the record of this operation's Machines is lost")
	errNoMatch    = errors.New("the selector matches no Machine; see `kubectl get machines --show-labels`")
	errTooMany    = errors.New("the selector matches more Machines than one operation can hold; split it")
)

// snapshot is the Machines that a selector matched, in the order of their names. It is written once, to a ConfigMap,
// so that the parent's status need not carry it through every change. Two lists compress better than one of pairs.
type snapshot struct {
	Names []string    `json:"names"`
	UIDs  []types.UID `json:"uids"`
}

func (s snapshot) overlaps(other snapshot) bool {
	return slices.ContainsFunc(s.Names, func(name string) bool {
		_, found := slices.BinarySearch(other.Names, name)
		return found
	})
}

func snapshotName(parent *v1alpha3.MachineOperation) client.ObjectKey {
	return fleet.SystemObject("operation-" + string(parent.UID))
}

func (s snapshot) configMap(parent *v1alpha3.MachineOperation) (*corev1.ConfigMap, error) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(w).Encode(s), w.Close()); err != nil {
		return nil, err
	}
	if packed.Len() > maxSnapshot {
		return nil, fmt.Errorf("%w (%d Machines)", errTooMany, len(s.Names))
	}
	key := snapshotName(parent)
	return &corev1.ConfigMap{
		ObjectMeta: partOf(parent, key), Immutable: new(true), BinaryData: map[string][]byte{snapshotKey: packed.Bytes()},
	}, nil
}

func readSnapshot(cm *corev1.ConfigMap) (s snapshot, err error) {
	r, err := gzip.NewReader(bytes.NewReader(cm.BinaryData[snapshotKey]))
	if err != nil || json.NewDecoder(r).Decode(&s) != nil || len(s.Names) == 0 || len(s.Names) != len(s.UIDs) {
		return s, fmt.Errorf("%w: ConfigMap %s cannot be read", errRecordLost, client.ObjectKeyFromObject(cm))
	}
	return s, nil
}

// snapshotOf asks the API server once for each parent.
func (r *reconciler) snapshotOf(ctx context.Context, parent *v1alpha3.MachineOperation) (snapshot, error) {
	if s, known := r.snapshots[parent.UID]; known {
		return s, nil
	}
	var cm corev1.ConfigMap
	if err := r.live.Get(ctx, snapshotName(parent), &cm); apierrors.IsNotFound(err) {
		return snapshot{}, fmt.Errorf("%w: ConfigMap %s was deleted", errRecordLost, snapshotName(parent))
	} else if err != nil {
		return snapshot{}, err
	}
	s, err := readSnapshot(&cm)
	if err == nil {
		r.snapshots[parent.UID] = s
	}
	return s, err
}

// takeSnapshot leaves one that exists as it is. It lists past the cache, which may not have a label that was just set.
func (r *reconciler) takeSnapshot(ctx context.Context, parent *v1alpha3.MachineOperation, selector labels.Selector) error {
	if _, err := r.snapshotOf(ctx, parent); !errors.Is(err, errRecordLost) {
		return err
	}
	var matches metav1.PartialObjectMetadataList
	matches.SetGroupVersionKind(v1alpha3.GroupVersion.WithKind("MachineList"))
	if err := r.live.List(ctx, &matches, client.MatchingLabelsSelector{Selector: selector}); err != nil {
		return err
	}
	if len(matches.Items) == 0 {
		return errNoMatch
	}
	slices.SortFunc(matches.Items, func(a, b metav1.PartialObjectMetadata) int { return cmp.Compare(a.Name, b.Name) })
	var s snapshot
	for _, m := range matches.Items {
		s.Names, s.UIDs = append(s.Names, m.Name), append(s.UIDs, m.UID)
	}
	cm, err := s.configMap(parent)
	if err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(r.client.Create(ctx, cm))
}

package sites

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/internal/cidr"
	"github.com/berth-project/berth/internal/clusterconfig"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/site"
)

// A range is entered in a ledger, by compare-and-swap, before it is written to its Node. So neither a leader that has
// been deposed and does not know it, nor one whose cache lags, can give the same range to two Nodes.
const (
	ledgerKey = "claims"
	// claimLife is how long a claim stays after it was made, for every replica's cache to show it on the Node.
	claimLife = time.Minute
	// maxClaims keeps the ledger below 512 KB.
	maxClaims = 2000
)

type claim struct {
	Node   string         `json:"node"`
	UID    types.UID      `json:"uid"`
	Ranges []netip.Prefix `json:"ranges"`
	At     int64          `json:"at"`
}

func wantsRanges(plan site.Plan) bool {
	return slices.ContainsFunc(plan.Outcomes, func(o site.Outcome) bool { return o.Grant != nil })
}

// reserve decides with the ledger in view, enters the new ranges in it, and returns the writes that give them out.
func (r *reconciler) reserve(ctx context.Context, v view) (plan site.Plan, writes []write, err error) {
	key := fleet.SystemObject(clusterconfig.PodRanges)
	ledger := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	if err := r.live.Get(ctx, key, ledger); client.IgnoreNotFound(err) != nil {
		return plan, nil, err
	}
	claims, err := r.standing(ctx, v, ledger.Data[ledgerKey])
	if err != nil {
		return plan, nil, err
	}
	hosts := withPromises(v, claims)
	plan = site.Decide(v.atlas, hosts, v.slices)
	for i, o := range plan.Outcomes {
		if o.Grant == nil {
			continue
		}
		n := v.nodes[hosts[i].Node]
		if hosts[i].Promised == nil {
			if len(claims) >= maxClaims {
				writes = append(writes, func(context.Context) error { return errUnfinished })
				break
			}
			claims = append(claims, claim{n.Name, n.UID, o.Grant, time.Now().Unix()})
		}
		writes = append(writes, r.give(n, o.Grant))
	}
	text, err := json.Marshal(claims)
	if err != nil || string(text) == ledger.Data[ledgerKey] {
		return plan, writes, err
	}
	if ledger.Data = map[string]string{ledgerKey: string(text)}; ledger.ResourceVersion == "" {
		return plan, writes, r.client.Create(ctx, ledger)
	}
	return plan, writes, r.client.Update(ctx, ledger)
}

// withPromises adds a host for each claim whose Node the cache lacks.
func withPromises(v view, claims []claim) []site.Host {
	hosts, promised := slices.Clone(v.hosts), map[string][]netip.Prefix{}
	for _, c := range claims {
		if n := v.nodes[c.Node]; n != nil && n.UID == c.UID {
			promised[c.Node] = c.Ranges
		} else {
			hosts = append(hosts, site.Host{Promised: c.Ranges})
		}
	}
	for i, h := range v.hosts {
		hosts[i].Promised = promised[h.Node]
	}
	return hosts
}

// standing returns the claims that must stay.
func (r *reconciler) standing(ctx context.Context, v view, text string) (kept []claim, err error) {
	var claims []claim
	if err := json.Unmarshal([]byte(text), &claims); err != nil && text != "" {
		return nil, fmt.Errorf("ConfigMap %s is damaged; delete it: %w", fleet.SystemObject(clusterconfig.PodRanges), err)
	}
	for _, c := range claims {
		n := v.nodes[c.Node]
		if n == nil || n.UID != c.UID {
			// The cache may be behind the claim as well as ahead of it.
			n = &corev1.Node{}
			if err := r.live.Get(ctx, client.ObjectKey{Name: c.Node}, n); client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			n.Spec.PodCIDRs = nil
		}
		if n.UID == c.UID && (n.Spec.PodCIDRs == nil || time.Since(time.Unix(c.At, 0)) < claimLife) {
			kept = append(kept, c)
		}
	}
	return kept, nil
}

// give fails if the cluster was quicker, since the API server refuses to change a range.
func (r *reconciler) give(n *corev1.Node, ranges []netip.Prefix) write {
	return func(ctx context.Context) error {
		texts := cidr.Texts(ranges)
		patch, err := json.Marshal(struct {
			Metadata metav1.ObjectMeta `json:"metadata"`
			Spec     corev1.NodeSpec   `json:"spec"`
		}{metav1.ObjectMeta{UID: n.UID}, corev1.NodeSpec{PodCIDR: texts[0], PodCIDRs: texts}})
		if err != nil {
			return err
		}
		return r.client.Patch(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}, client.RawPatch(types.MergePatchType, patch))
	}
}

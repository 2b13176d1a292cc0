package enrolment

import (
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/enroll"
	"github.com/berth-project/berth/internal/fleet"
	"github.com/berth-project/berth/internal/jointoken"
)

// standing is what a Machine by itself says about a key.
type standing int

const (
	unknown standing = iota // it takes a token or an approval
	listed
	pinned
)

var listingField = map[v1alpha3.KeyType]string{v1alpha3.KeyTypeTPM: "ekHash", v1alpha3.KeyTypeKeyFile: "keyFileHash"}

// recognise weighs a key against the Machine of its name, which is nil if there is none. No token overrules a refusal.
func recognise(host proven, m *v1alpha3.Machine) (standing, error) {
	if m == nil {
		return unknown, nil
	}
	if m.DeletionTimestamp != nil {
		return unknown, refuse(enroll.ReasonNotAdmitted, "Machine %s is being deleted; join again once it is gone", m.Name)
	}
	listedType, listedKey := m.ListedKey()
	pin := fleet.KeyHash(m)
	switch {
	case host.keyType != v1alpha3.KeyTypeTPM && (listedType == v1alpha3.KeyTypeTPM || pin != "" && m.Status.Identity.KeyType == v1alpha3.KeyTypeTPM):
		return unknown, refuse(enroll.ReasonKeyFileNotAllowed, "Machine %s is bound to a TPM, and a key file cannot stand in for it; "+
			"join with that TPM, or under another name", m.Name)
	case listedKey != "" && (listedKey != string(host.key()) || listedType != host.keyType):
		return unknown, refuse(enroll.ReasonKeyMismatch, "Machine %s lists another key than this host's, %s; "+
			"correct its spec.identity.%s, or join under another name", m.Name, host.key(), listingField[listedType])
	case pin == string(host.key()):
		return pinned, nil
	case pin != "":
		return unknown, refuse(enroll.ReasonKeyMismatch, "Machine %s is pinned to another key than this host's, %s; join under "+
			"another name or, if this host or its mainboard replaces that one, run `kubectl berth forget-key %[1]s`", m.Name, host.key())
	case listedKey != "":
		return listed, nil
	}
	return unknown, nil
}

func claimOf(host proven) jointoken.Claim { return jointoken.Claim{Name: host.name, Key: host.key()} }

// checkJoinToken decides whether a genuine token admits an unknown key to m, or to a new Machine if m is nil.
func checkJoinToken(host proven, m *v1alpha3.Machine, t jointoken.Record, now time.Time) error {
	// A join that claimed its use in time may finish.
	if !t.Holds(claimOf(host)) {
		if !now.Before(t.Spec.ExpiresAt) {
			return refuse(enroll.ReasonTokenExpired, "join token %s expired at %s; %s", t.ID, t.Spec.ExpiresAt.UTC().Format(time.RFC3339), newToken)
		}
		if t.UsedUp() {
			return usedUp(t)
		}
	}
	switch named := t.Spec.Machine; {
	case named != "" && named != host.name:
		return refuse(enroll.ReasonTokenInvalid, "join token %s is for Machine %s, not %s; join with --name %[2]s", t.ID, named, host.name)
	case named != "" && m == nil:
		return refuse(enroll.ReasonNotAdmitted, "join token %s is for Machine %s, which does not exist; "+
			"create it, or use a token made without --machine", t.ID, named)
	case named == "" && m != nil && (m.Annotations[fleet.CreatedByAnnotation] != t.ID || m.Annotations[v1alpha3.AnnotationKeyHash] != string(host.key())):
		return refuse(enroll.ReasonNameTaken, "Machine %s exists, and join token %s only creates new ones; "+
			"join under another name, or with a token from `kubectl berth token create --machine %[1]s`", m.Name, t.ID)
	case host.keyType != v1alpha3.KeyTypeTPM && !t.Spec.AllowKeyFile && !allowsKeyFile(m):
		return refuse(enroll.ReasonKeyFileNotAllowed, "join token %s admits only hosts with a TPM; "+
			"enable this host's, or use a token made with --allow-key-file", t.ID)
	}
	return nil
}

const newToken = "get another from `kubectl berth token create`"

func usedUp(t jointoken.Record) error {
	return refuse(enroll.ReasonTokenUsedUp, "join token %s is used up (%d of %d uses); %s", t.ID, t.Used(), t.Spec.Uses, newToken)
}

// checkBootstrapToken decides whether a kubeadm token, if it proves genuine, admits an unknown key to m.
func checkBootstrapToken(host proven, m *v1alpha3.Machine, id string) error {
	secret := "bootstrap-token-" + id
	if m == nil || m.Spec.Kubernetes == nil || m.Spec.Kubernetes.BootstrapTokenRef == nil || m.Spec.Kubernetes.BootstrapTokenRef.Name != secret {
		return refuse(enroll.ReasonTokenInvalid, "a kubeadm token admits a host only to a Machine that refers to it; "+
			"set spec.kubernetes.bootstrapTokenRef.name of Machine %s to %s, or %s", host.name, secret, newToken)
	}
	if host.keyType != v1alpha3.KeyTypeTPM && !allowsKeyFile(m) {
		return refuse(enroll.ReasonKeyFileNotAllowed, "Machine %s admits only a host with a TPM; "+
			"enable this host's, or set spec.identity.allowKeyFile", m.Name)
	}
	return nil
}

func allowsKeyFile(m *v1alpha3.Machine) bool {
	return m != nil && m.Spec.Identity != nil && m.Spec.Identity.AllowKeyFile
}

// newMachine is the Machine that a token creates for a host.
func newMachine(host proven, t jointoken.Record) *v1alpha3.Machine {
	m := &v1alpha3.Machine{ObjectMeta: metav1.ObjectMeta{
		Name: host.name, Labels: maps.Clone(t.Spec.Labels),
		Annotations: map[string]string{fleet.CreatedByAnnotation: t.ID, v1alpha3.AnnotationKeyHash: string(host.key())},
	}}
	if t.Spec.Site != "" {
		metav1.SetMetaDataLabel(&m.ObjectMeta, v1alpha3.MachineSiteLabelKey, t.Spec.Site)
	}
	if len(t.Spec.NodeLabels)+len(t.Spec.Taints) > 0 {
		m.Spec.Kubernetes = &v1alpha3.KubernetesSpec{NodeLabels: t.Spec.NodeLabels, RegisterWithTaints: t.Spec.Taints}
	}
	return m
}

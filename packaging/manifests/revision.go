package manifests

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// RevisionAnnotation holds the Revision that a policy or binding was shipped with. By it a controller tells the policy
// of another version of Berth from one that was edited.
const RevisionAnnotation = "berth.unbounded-cloud.io/revision"

// rules is the part of a policy's or binding's spec that decides what is denied. Every version of Berth must get the
// same Revision from the same object, so neither these types nor their order may change.
type rules struct {
	FailurePolicy, PolicyName               string
	ParamKind                               struct{ APIVersion, Kind string }
	MatchConstraints, MatchResources        matching
	MatchConditions, Variables, Validations []struct{ Name, Expression string }
	ValidationActions                       []string
	ParamRef                                struct{ Name string }
}

// matching has no namespaceSelector. Some platforms add one, which exempts only namespaces of their own, and never a
// Machine, a Node or a certificate request.
type matching struct {
	ResourceRules, ExcludeResourceRules []struct {
		APIGroups, APIVersions, Resources, ResourceNames, Operations []string
		Scope                                                        string
	}
	ObjectSelector struct {
		MatchLabels      map[string]string
		MatchExpressions []struct {
			Key, Operator string
			Values        []string
		}
	}
}

// Revision is a digest of what an admission policy or binding denies.
func Revision(o *unstructured.Unstructured) (string, error) {
	spec, err := json.Marshal(o.Object["spec"])
	if err != nil {
		return "", err
	}
	var r rules
	if err := json.Unmarshal(spec, &r); err != nil {
		return "", fmt.Errorf("read %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	r.ValidationActions = slices.DeleteFunc(r.ValidationActions, func(action string) bool { return action != "Deny" })
	text, err := json.Marshal(r)
	return fmt.Sprintf("%x", sha256.Sum256(text)), err
}

// Policies returns the admission policies and their bindings, each marked with its Revision.
func Policies() ([]*unstructured.Unstructured, error) {
	policies, err := read(files, "policy.yaml")
	if err != nil {
		return nil, err
	}
	for _, o := range policies {
		revision, err := Revision(o)
		if err != nil {
			return nil, err
		}
		if err := unstructured.SetNestedField(o.Object, revision, "metadata", "annotations", RevisionAnnotation); err != nil {
			return nil, err
		}
	}
	return policies, nil
}

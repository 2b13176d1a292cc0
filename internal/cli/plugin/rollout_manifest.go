package plugin

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/brief"
)

const configurationKind = "MachineConfiguration"

// proposal is a MachineConfiguration as a file has it.
type proposal struct {
	v1alpha3.MachineConfiguration
	// written is the same without Go's zero values, for the API server to judge.
	written unstructured.Unstructured
}

// manifestReader gathers the configurations of some files.
type manifestReader struct {
	proposals []*proposal
	// skipped counts the other documents by their kind.
	skipped map[string]int
	faults  []error
}

// readProposals returns at least one, or every mistake in the files.
func readProposals(cmd *cobra.Command, paths []string) ([]*proposal, error) {
	r := manifestReader{skipped: map[string]int{}}
	for _, path := range paths {
		text, err := readText(cmd, path)
		if err != nil {
			return nil, fmt.Errorf("--file: %w", err)
		}
		if path == "-" {
			path = "standard input"
		}
		r.file(path, text)
	}
	var others []string
	for kind, n := range r.skipped {
		others = append(others, fmt.Sprintf("%d %.60s", n, brief.OneLine(kind)))
	}
	if slices.Sort(others); len(others) > 0 {
		say(cmd, "Skipped what is no %s: %s.", configurationKind, some(others))
	}
	if len(r.faults) > 0 {
		const shown = 20
		return nil, errors.Join(r.faults[:min(len(r.faults), shown)]...)
	}
	if len(r.proposals) == 0 {
		return nil, fmt.Errorf("--file: there is no %s in %s", configurationKind, strings.Join(paths, " or "))
	}
	return r.proposals, nil
}

func (r *manifestReader) file(path string, text []byte) {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return
		}
		where := fmt.Sprintf("%s, document %d", path, n)
		if err != nil {
			r.faults = append(r.faults, fmt.Errorf("%s: %w", where, err))
			return
		}
		if document, err = yaml.YAMLToJSONStrict(document); err == nil {
			err = r.object(document)
		}
		if err != nil {
			r.faults = append(r.faults, fmt.Errorf("%s: %s", where, brief.OneLine(err.Error())))
		}
	}
}

func (r *manifestReader) object(document []byte) error {
	var head struct {
		metav1.TypeMeta
		Items []json.RawMessage `json:"items"`
	}
	switch err := strictjson.UnmarshalCaseSensitivePreserveInts(document, &head); {
	case string(document) == "null":
		return nil
	case err != nil || head.Kind == "":
		return errors.New("is no Kubernetes object, since it has no kind")
	case head.Kind == "List" || head.Kind == configurationKind+"List":
		for i, item := range head.Items {
			if err := r.object(item); err != nil {
				return fmt.Errorf("items[%d]: %w", i, err)
			}
		}
		return nil
	case !strings.EqualFold(head.Kind, configurationKind) || (strings.Contains(head.APIVersion, "/") && !strings.HasPrefix(head.APIVersion, "unbounded")):
		r.skipped[head.Kind]++
		return nil
	case head.Kind != configurationKind || head.APIVersion != v1alpha3.GroupVersion.String():
		return fmt.Errorf("must have apiVersion %s and kind %s", v1alpha3.GroupVersion, configurationKind)
	}
	return r.configuration(document)
}

func (r *manifestReader) configuration(document []byte) error {
	p := &proposal{}
	unknown, err := strictjson.UnmarshalStrict(document, &p.MachineConfiguration)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mismatch.Type.Kind() == reflect.String {
			return fmt.Errorf("%s: must be text, not %s; put it in quotes", mismatch.Field, mismatch.Value)
		}
		return fmt.Errorf("%s: must be of type %s, not %s", mismatch.Field, mismatch.Type, mismatch.Value)
	}
	switch {
	case err != nil:
		return err
	case len(unknown) > 0:
		return fmt.Errorf("%s; see `kubectl explain machineconfiguration --recursive`", strings.ReplaceAll(errors.Join(unknown...).Error(), "\n", ", "))
	case len(validation.IsDNS1123Subdomain(p.Name)) > 0:
		return fmt.Errorf("metadata.name: %.80q is not a name such as workers", p.Name)
	case slices.ContainsFunc(r.proposals, func(other *proposal) bool { return other.Name == p.Name }):
		return fmt.Errorf("%s %s is there twice; keep one", configurationKind, p.Name)
	}
	r.proposals = append(r.proposals, p)
	return p.written.UnmarshalJSON(document)
}

// errUnchecked says that the caller may not even try to write configurations.
var errUnchecked = errors.New("you may not write it, so the API server has not checked the manifest")

// dryRun has the API server check a proposal and fill in its defaults. The file's spec stands for the whole spec.
func (c *cluster) dryRun(ctx context.Context, p *proposal, exists bool) error {
	configurations, dry := c.dynamic.Resource(configurationsResource), []string{metav1.DryRunAll}
	var answer *unstructured.Unstructured
	var err error
	if exists {
		var patch []byte
		if patch, err = json.Marshal([]map[string]any{{"op": "add", "path": "/spec", "value": p.written.Object["spec"]}}); err == nil {
			answer, err = configurations.Patch(ctx, p.Name, types.JSONPatchType, patch, metav1.PatchOptions{DryRun: dry, FieldManager: fieldManager})
		}
	} else {
		p.written.SetResourceVersion("")
		p.written.SetNamespace("")
		answer, err = configurations.Create(ctx, &p.written, metav1.CreateOptions{DryRun: dry, FieldManager: fieldManager})
	}
	// An admission policy may answer 403 too, and that is a verdict on the manifest.
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), ` resource "`+configurationsResource.Resource+`" in API group`) {
		p.Spec.UpdateStrategy.Type = cmp.Or(p.Spec.UpdateStrategy.Type, v1alpha3.OnDeleteUpdateStrategy)
		return errUnchecked
	}
	if err != nil {
		return err
	}
	checked, err := decode[v1alpha3.MachineConfiguration](answer)
	p.Spec = checked.Spec
	return err
}

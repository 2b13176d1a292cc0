package versions

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/version"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/berth-project/berth/api/v1alpha3"
	"github.com/berth-project/berth/internal/assign"
	"github.com/berth-project/berth/internal/fleet"
)

// write puts the template into the draft, or else into the next version.
func (r reconciler) write(ctx context.Context, s *state) error {
	spec, err := r.freeze(ctx, s)
	if err != nil {
		return err
	}
	// The registry may have taken seconds, in which the operator may have paused or edited.
	var now v1alpha3.MachineConfiguration
	if err := r.live.Get(ctx, client.ObjectKeyFromObject(s.config), &now); err != nil {
		return err
	}
	if revisionOf(&now) != revisionOf(s.config) || now.Status.LatestVersion != s.stored.LatestVersion || !equality.Semantic.DeepEqual(now.Status.Control, s.stored.Control) {
		return apierrors.NewConflict(v1alpha3.Resource("machineconfigurations"), now.Name, errors.New("it changed while its image was looked up"))
	}
	s.config.ResourceVersion = now.ResourceVersion

	draft := assign.Draft(s.config, s.history)
	if draft == nil {
		return r.create(ctx, s, spec)
	}
	v := draft.DeepCopy()
	v.Spec, v.Spec.Version = spec, draft.Spec.Version
	if err := r.client.Update(ctx, v); err != nil {
		return err
	}
	s.history[slices.Index(s.history, draft)] = v
	return nil
}

// create stores the number before the version. An interruption between the two skips a number, and so never reuses one.
func (r reconciler) create(ctx context.Context, s *state, spec v1alpha3.MachineConfigurationVersionSpec) error {
	spec.Version = s.nextNumber()
	v := &v1alpha3.MachineConfigurationVersion{Spec: spec}
	v.Name = v1alpha3.MachineConfigurationVersionName(s.config.Name, spec.Version)
	claim(v, s.config)
	// Without a trial, each attempt at a version that the cluster refuses would cost a number.
	if err := r.client.Create(ctx, v.DeepCopy(), client.DryRunAll); err != nil {
		return err
	}
	reserved := s.owned()
	reserved.LatestVersion = spec.Version
	if err := fleet.ApplyConfigurationStatus(ctx, r.client, s.config, writer, reserved); err != nil {
		return err
	}
	s.stored.LatestVersion = spec.Version
	if err := r.client.Create(ctx, v); err != nil {
		return err
	}
	s.history = slices.Insert(s.history, 0, v)
	ctrl.LoggerFrom(ctx).Info("made a version", "version", v.Name, "imageDigest", spec.ImageDigest, "kubernetesVersion", spec.KubernetesVersion)
	return nil
}

// claim gives a version its labels and its owner, and reports whether it lacked any.
func claim(v *v1alpha3.MachineConfigurationVersion, c *v1alpha3.MachineConfiguration) (changed bool) {
	for key, value := range map[string]string{
		v1alpha3.MCVConfigurationLabelKey: labelValue(c.Name), v1alpha3.MCVVersionLabelKey: strconv.Itoa(int(v.Spec.Version)),
	} {
		changed = changed || v.Labels[key] != value
		metav1.SetMetaDataLabel(&v.ObjectMeta, key, value)
	}
	if slices.ContainsFunc(v.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == c.UID }) {
		return changed
	}
	v.OwnerReferences = append(v.OwnerReferences, metav1.OwnerReference{
		APIVersion: v1alpha3.GroupVersion.String(), Kind: "MachineConfiguration", Name: c.Name, UID: c.UID, Controller: new(true),
	})
	return true
}

// labelValue ends a name that is too long in a hash.
func labelValue(name string) string {
	if len(name) <= validation.LabelValueMaxLength {
		return name
	}
	hash := fmt.Sprintf("-%.4x", sha256.Sum256([]byte(name)))
	return name[:validation.LabelValueMaxLength-len(hash)] + hash
}

// freeze settles what the template leaves open. It asks the registry only for what no earlier version has settled.
func (r reconciler) freeze(ctx context.Context, s *state) (spec v1alpha3.MachineConfigurationVersionSpec, err error) {
	t := s.config.Spec.Template
	spec.Template = *t.DeepCopy()
	spec.ImageDigest, spec.KubernetesVersion = assign.Inherited(s.config, s.history, func(number int32) bool { return s.usage.named[number] })
	if assign.ImageOf(t) != "" && (spec.ImageDigest == "" || spec.KubernetesVersion == "") {
		found, err := r.inspect(ctx, t, spec.ImageDigest)
		if spec.ImageDigest = found.digest; found.digest == "" {
			s.unpinned = err
			r.asked.Store(s.config.Name, time.Now())
		}
		spec.KubernetesVersion = cmp.Or(assign.KubernetesOf(t), found.kubernetes, spec.KubernetesVersion)
	}
	if spec.KubernetesVersion != "" {
		return spec, nil
	}
	info, err := r.server.ServerVersion()
	if err != nil {
		return spec, fmt.Errorf("ask the control plane for its version: %w", err)
	}
	if spec.KubernetesVersion = release(info.GitVersion); spec.KubernetesVersion == "" {
		return spec, fmt.Errorf("the control plane's version %q names no release; set spec.template.kubernetes.version", info.GitVersion)
	}
	return spec, nil
}

// release drops a vendor's suffix, under which nothing can be downloaded. It returns "" for what is no version.
func release(text string) string {
	v, err := version.ParseSemantic(strings.TrimSpace(text))
	if err != nil {
		return ""
	}
	return fmt.Sprintf("v%d.%d.%d", v.Major(), v.Minor(), v.Patch())
}
